// Blobs with an erasure code, from the writer to the reader.
#include "blob/erasure.h"

#include <bit>
#include <future>
#include <random>

#include "absl/strings/escaping.h"
#include "blob/fake_fabric.h"
#include "blob/read.h"
#include "blob/writer.h"
#include "common/erasure_code.h"
#include "common/testing.h"

namespace millrace::blob {
namespace {

// These bytes are on people's drives. They were computed without isa-l.
TEST(Parity, NeverChanges) {
  std::array<std::string, 6> shards = {
      "Stored bytes never change, and so neither may the code of them. ",
      "Each parity byte is the sum of data[j] / (row ^ j) in GF(2^8),  ",
      "modulo 0x11d.",
      "",
      std::string(64, '?'),
      std::string(64, '?')};
  std::vector<Shard> all;
  for (uint32_t i = 0; i < shards.size(); ++i) all.push_back({.index = i, .bytes = shards[i]});
  ComputeShards({.data_shards = 4, .parity_shards = 2}, std::span(all).first(4),
                std::span(all).last(2));
  EXPECT_EQ(absl::BytesToHexString(shards[4]),
            "06cd284415ccbf8450809369bd2ab179078fb588f5e57f89e343b3067d075198"
            "9ee7d9ebb45d4304cb0046b74251a943b7a788cf5607e8959fa0a9b0f1f2dc51");
  EXPECT_EQ(absl::BytesToHexString(shards[5]),
            "1c779478f696d89b4bf9b8181316f7e2e2478c17a75611b13ff405449dda51a4"
            "b744103589bfb2281253299e6b5176b27e1417b5d8e2817714db76b4a7b0f551");
}

enum class Loss : uint8_t { kDead, kMissing, kCorrupt };
constexpr std::array kLosses = {Loss::kDead, Loss::kMissing, Loss::kCorrupt};

// A set of shards is a bit for each. While all targets are well, shard 0 is on target 1, and so on.
class CodedBlobs : public Allocator {
 protected:
  using State = FakeFabric::Target;
  static constexpr size_t kPiece = kMinChunkSize;

  explicit CodedBlobs(ErasureCode code) : k_(code.data_shards), m_(code.parity_shards) {}

  absl::StatusOr<Blob> Take(std::span<const TargetId>, Patience&) override {
    Blob blob{.id = BlobId(given_.size() + 1),
              .chunk_size = kPiece,
              .copies = 1,
              .data_shards = k_,
              .parity_shards = m_};
    for (uint32_t id = 1; blob.targets.size() < k_ + m_; ++id) {
      if (targets_->IsHealthy(TargetId(id))) blob.targets.emplace_back(id);
    }
    return given_.emplace_back(blob);
  }
  void Abandon(BlobId) override {}

  // The record that metad makes of it.
  std::shared_ptr<const Blob> Commit(const WrittenBlob& written) {
    Blob blob = given_.at(written.id.value() - 1);
    blob.size = written.size;
    if (blob.size <= kPiece) {
      blob.targets.resize(blob.copies = m_ + 1);
      blob.data_shards = blob.parity_shards = 0;
    }
    return std::make_shared<Blob>(blob);
  }

  // Of the first `size` of bytes_.
  std::shared_ptr<const Blob> Store(size_t size) {
    Writer writer(*targets_, *this, budget_, kPiece, k_);
    CHECK_OK(writer.Append(std::span(bytes_).first(size), patience_));
    CHECK_OK(writer.Finish(patience_));
    return Commit(writer.TakeBlobs().at(0));
  }

  std::vector<std::shared_ptr<const Blob>> StoreAroundEachBoundary() {
    std::vector blobs = {Store(1), Store((2 * stripe_) + kPiece + 5)};
    for (const size_t edge : {size_t{kFrameSize}, kPiece, kPiece + kFrameSize, stripe_}) {
      for (const size_t size : {edge - 1, edge, edge + 1}) blobs.push_back(Store(size));
    }
    return blobs;
  }

  // Whatever it gives must be the right bytes, for a blob that starts at `start` of bytes_.
  absl::Status Check(const Range& range, size_t start = 0) {
    const std::shared_ptr<Read> read = Read::Start(*targets_, {&range, 1}, 0);
    RETURN_IF_ERROR(read->Await(patience_));
    std::vector<std::span<const char>> pieces;
    RETURN_IF_ERROR(read->Collect(0, pieces));
    size_t at = start + range.offset;
    for (const std::span<const char> piece : pieces) {
      EXPECT_EQ(bytes_.compare(at, piece.size(), piece.data(), piece.size()), 0) << "at " << at;
      at += piece.size();
    }
    EXPECT_EQ(at, start + range.offset + range.length);
    return absl::OkStatus();
  }

  Range SomeOf(const std::shared_ptr<const Blob>& blob) {
    const uint64_t offset = random_() % blob->size;
    return {blob, offset, std::min(blob->size - offset, 1 + (random_() % kPiece >> random_() % 8))};
  }

  // Doing it again undoes it, but the target stays suspect until it has answered.
  void Toggle(uint32_t shards, Loss loss) {
    for (; shards != 0; shards &= shards - 1) {
      const uint32_t target = std::countr_zero(shards) + 1;
      fabric_->With(target, [&](State& it) {
        if (loss == Loss::kDead) it.dead = !it.dead;
        it.kept.clear();
        if (loss == Loss::kMissing) it.chunks.swap(hidden_[target]);
        if (loss != Loss::kCorrupt) return;
        for (auto& [key, chunk] : it.chunks) {
          for (size_t at = 0; at < chunk.bytes.size(); at += kFrameSize) chunk.bytes[at] ^= 1;
        }
      });
    }
  }

  void Restore(uint32_t shards, Loss loss) {
    Toggle(shards, loss);
    // The fabric answers in order, so nothing that was sent to a dead target fails after this.
    for (uint32_t target = 1; loss == Loss::kDead && target <= k_ + m_; ++target) {
      proto::ChunkRequest ping;
      ping.mutable_ping();
      std::promise<void> answered;
      const std::future<void> done = answered.get_future();
      targets_->Call(
          TargetId(target), ping, {}, 0,
          [answered = std::move(answered)](const absl::Status&, const proto::ChunkReply&) mutable {
            answered.set_value();
          });
      done.wait();
    }
  }

  std::vector<uint32_t> SetsOf(int least, int most) const {
    std::vector<uint32_t> sets;
    for (uint32_t set = 0; set < 1U << (k_ + m_); ++set) {
      if (std::popcount(set) >= least && std::popcount(set) <= most) sets.push_back(set);
    }
    return sets;
  }

  // Since the last call.
  uint32_t ShardsAsked() {
    uint32_t asked = 0;
    for (uint32_t shard = 0; shard < k_ + m_; ++shard) {
      if (fabric_->With(shard + 1, [](State& it) { return std::exchange(it.reads, 0); }) != 0)
        asked |= 1U << shard;
    }
    return asked;
  }

  const uint32_t k_;
  const uint32_t m_;
  const size_t stripe_ = k_ * kPiece;
  const std::string bytes_ = Noise(k_, 4 * stripe_);
  std::mt19937_64 random_{k_};
  Patience patience_{absl::Minutes(4)};
  MemoryBudget budget_{kGiB};
  std::vector<Blob> given_;
  std::map<uint32_t, decltype(State::chunks)> hidden_;
  FakeFabric* fabric_ = nullptr;
  std::unique_ptr<Targets> targets_ = FakeFabric::NewTargets(k_ + m_ + 1, {}, fabric_);
};

class ErasureTest : public testing::TestWithParam<ErasureCode>, protected CodedBlobs {
 protected:
  ErasureTest() : CodedBlobs(GetParam()) {}
};

INSTANTIATE_TEST_SUITE_P(Codes, ErasureTest,
                         testing::Values(ErasureCode{2, 1}, ErasureCode{4, 2}, ErasureCode{8, 3}));

TEST_P(ErasureTest, EveryPatternOfUpToMLossesIsMasked) {
  const auto blobs = StoreAroundEachBoundary();
  for (const Loss loss : kLosses) {
    for (const uint32_t lost : SetsOf(0, m_)) {
      SCOPED_TRACE(testing::Message()
                   << "loss " << static_cast<int>(loss) << " of shards " << lost);
      Toggle(lost, loss);
      for (const auto& blob : blobs) {
        ASSERT_OK(Check({blob, 0, blob->size})) << blob->size;
        ASSERT_OK(Check(SomeOf(blob))) << blob->size;
      }
      Restore(lost, loss);
    }
  }
}

TEST_P(ErasureTest, OneLossTooManyFailsUntilAShardIsBack) {
  const auto blob = Store(stripe_ + kPiece + 1);
  for (const auto& [loss, code] :
       {std::pair(Loss::kDead, EHOSTUNREACH), {Loss::kMissing, ENOENT}, {Loss::kCorrupt, EIO}}) {
    for (const uint32_t lost : SetsOf(m_ + 1, m_ + 1)) {
      SCOPED_TRACE(testing::Message()
                   << "loss " << static_cast<int>(loss) << " of shards " << lost);
      Toggle(lost, loss);
      ASSERT_THAT(Check({blob, 0, blob->size}), FailsWith(code));
      const uint64_t piece = random_() % k_;
      ASSERT_EQ(Check({blob, (piece * kPiece) + 7, 100}).ok(), (lost >> piece & 1) == 0);
      const uint32_t back = random_() % 2 == 0 ? std::bit_floor(lost) : lost & -lost;
      Toggle(back, loss);
      ASSERT_OK(Check({blob, 0, blob->size}));
      Restore(lost ^ back, loss);
    }
  }
}

TEST_P(ErasureTest, AHealthyReadTouchesOnlyTheDataShardsThatItNeeds) {
  const auto blob = Store(3 * stripe_);
  ASSERT_OK(Check({blob, 0, blob->size}));
  EXPECT_EQ(ShardsAsked(), (1U << k_) - 1);
  for (int round = 0; round < 100; ++round) {
    const Range range = SomeOf(blob);
    ASSERT_OK(Check(range));
    const uint64_t last = range.offset + range.length - 1;
    ASSERT_EQ(ShardsAsked(), 1U << (range.offset / kPiece % k_) | 1U << (last / kPiece % k_));
  }
}

TEST_P(ErasureTest, ADegradedReadTouchesKShardsAndPassesOverASuspect) {
  const auto blob = Store(stripe_);
  Toggle(1, Loss::kDead);
  ASSERT_OK(Check({blob, 0, 100}));
  EXPECT_EQ(std::popcount(ShardsAsked()), k_ + 1);
  ASSERT_OK(Check({blob, 0, 100}));
  const uint32_t asked = ShardsAsked();
  EXPECT_EQ(std::popcount(asked), k_);
  EXPECT_EQ(asked & 1, 0);
}

TEST_P(ErasureTest, AnyChunkIsRebuiltAsItWasStoredEvenOfParity) {
  const auto blob = Store(stripe_ + kPiece + 1);
  for (uint32_t chunk = 0; chunk < blob->stripes().end_chunk(); ++chunk) {
    const uint32_t shard = blob->stripes().ShardOf(chunk);
    const auto stored = fabric_->With(
        shard + 1, [&](State& it) { return it.chunks.extract({blob->id.value(), chunk}); });
    ASSERT_EQ(stored ? stored.mapped().bytes.size() : 0, blob->stripes().LengthOf(chunk));
    if (!stored) continue;
    const std::shared_ptr<Read> read = Read::StartChunks(*targets_, blob, {&chunk, 1}, 0);
    ASSERT_OK(read->Await(patience_));
    ASSERT_OK_AND_ASSIGN(const fabric::Slice slice, read->SliceOf(0));
    EXPECT_TRUE(std::string_view(slice.bytes().data(), slice.length) == stored.mapped().bytes);
    fabric_->With(shard + 1, [&](State& it) { it.chunks[stored.key()] = stored.mapped(); });
  }
}

TEST_P(ErasureTest, AWriterKeepsWholeStripesAndMovesTheRestWithFullRedundancy) {
  for (const uint32_t victim : {1U, 1U << (k_ + m_ - 1)}) {
    for (const size_t rest : {size_t{9}, kPiece + 1, stripe_ + 1}) {
      Writer writer(*targets_, *this, budget_, kPiece, k_);
      ASSERT_OK(writer.Append(std::span(bytes_).first(2 * stripe_), patience_));
      ASSERT_TRUE(Eventually([&] { return budget_.used() == 0; }));
      Toggle(victim, Loss::kDead);
      ASSERT_OK(writer.Append(std::span(bytes_).subspan(2 * stripe_, rest), patience_));
      ASSERT_OK(writer.Finish(patience_));
      const std::vector<WrittenBlob> written = writer.TakeBlobs();
      Restore(victim, Loss::kDead);
      ASSERT_EQ(written.size(), 2);
      EXPECT_EQ(written[0].size, 2 * stripe_);
      EXPECT_TRUE(written[0].has_surplus);
      EXPECT_EQ(written[1].size, rest);
      EXPECT_EQ(budget_.used(), 0);

      const uint32_t lost = ((1U << m_) - 1) << (victim == 1 ? 1 : 0);  // The new blob's first M.
      Toggle(lost, Loss::kMissing);
      EXPECT_OK(Check({Commit(written[0]), 0, 2 * stripe_}));
      EXPECT_OK(Check({Commit(written[1]), 0, rest}, 2 * stripe_));
      Restore(lost, Loss::kMissing);
    }
  }
}

class WidestCodeTest : public testing::Test, protected CodedBlobs {
 protected:
  WidestCodeTest() : CodedBlobs({kMaxDataShards, kMaxCopies - 1}) {}
};

TEST_F(WidestCodeTest, MasksLossesOfMixedKinds) {
  const auto blob = Store(stripe_ + kPiece + 1);
  for (int round = 0; round < 20; ++round) {
    std::map<uint32_t, Loss> lost;
    while (lost.size() < m_) lost.emplace(1U << random_() % (k_ + m_), kLosses[lost.size() % 3]);
    for (const auto& [shard, loss] : lost) Toggle(shard, loss);
    ASSERT_OK(Check({blob, 0, blob->size}));
    for (const auto& [shard, loss] : lost) Restore(shard, loss);
  }
}

}  // namespace
}  // namespace millrace::blob
