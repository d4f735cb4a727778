#include "blob/read.h"

#include <random>
#include <set>

#include "blob/fake_fabric.h"
#include "common/testing.h"

namespace millrace::blob {
namespace {

using Target = FakeFabric::Target;
constexpr uint32_t kChunk = kMinChunkSize;

class ReadTest : public testing::Test {
 protected:
  // Its contents are the noise of its id.
  std::shared_ptr<const Blob> Store(size_t size, uint32_t copies, const std::vector<uint32_t>& on) {
    Blob blob{.id = BlobId(++last_blob_), .size = size, .chunk_size = kChunk, .copies = copies};
    for (const uint32_t target : on) blob.targets.emplace_back(target);
    const std::string& bytes = contents_[blob.id] = Noise(last_blob_, size);
    for (uint32_t index = 0; uint64_t{index} * kChunk < size; ++index) {
      FakeFabric::Chunk chunk{.bytes = bytes.substr(uint64_t{index} * kChunk, kChunk)};
      chunk.checksums = FrameChecksums(blob.id, uint64_t{index} * kChunk, chunk.bytes);
      for (const TargetId id : blob.TargetsOf(index)) {
        fabric_->With(id.value(), [&](Target& it) { it.chunks[{last_blob_, index}] = chunk; });
      }
    }
    return std::make_shared<Blob>(std::move(blob));
  }

  std::shared_ptr<Read> Start(const std::vector<Range>& ranges) {
    return Read::Start(*targets_, ranges, 0);
  }

  // Whatever it gives must be the right bytes.
  absl::Status Finish(Read& read, const Range& range, size_t index = 0) {
    Patience patience(absl::Minutes(1));
    RETURN_IF_ERROR(read.Await(patience));
    std::vector<std::span<const char>> pieces;
    RETURN_IF_ERROR(read.Collect(index, pieces));
    std::string bytes;
    for (const std::span<const char> piece : pieces) bytes.append(piece.data(), piece.size());
    EXPECT_TRUE(bytes == contents_.at(range.blob->id).substr(range.offset, range.length));
    return absl::OkStatus();
  }

  static Range All(const std::shared_ptr<const Blob>& blob) { return {blob, 0, blob->size}; }
  absl::Status ReadAll(const std::shared_ptr<const Blob>& blob) {
    return Finish(*Start({All(blob)}), All(blob));
  }

  void Flip(uint32_t target, uint32_t chunk) {
    fabric_->With(target, [&](Target& it) { it.chunks.at({last_blob_, chunk}).bytes.back() ^= 1; });
  }

  using Report = std::pair<uint32_t, uint32_t>;  // Chunk and target.
  std::set<Report> reports_;                     // To be looked at once the read has finished.
  uint64_t last_blob_ = 0;
  std::map<BlobId, std::string> contents_;
  FakeFabric* fabric_ = nullptr;
  std::unique_ptr<Targets> targets_ = FakeFabric::NewTargets(
      4,
      {.report_bad_chunk = [this](BlobId, uint32_t chunk, TargetId target,
                                  const Grant&) { reports_.emplace(chunk, target.value()); }},
      fabric_);
};

TEST_F(ReadTest, ThreadsGetTheRightBytesWhileATargetComesAndGoes) {
  const std::vector blobs = {Store(1, 2, {1, 2}), Store(kFrameSize + 1, 2, {2, 1}),
                             Store((9 * kChunk) + 77, 2, {1, 2, 3, 4, 4, 1})};
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int seed = 0; seed < 4; ++seed) {
    threads.emplace_back([&, seed] {
      std::mt19937_64 random(seed);
      for (int round = 0; round < 50; ++round) {
        fabric_->Set(1, &Target::dead, random() % 4 == 0);
        std::vector<Range> ranges(random() % 8);
        for (Range& range : ranges) {
          range.blob = blobs[random() % blobs.size()];
          range.offset = random() % range.blob->size;
          range.length = random() % (range.blob->size - range.offset + 1);
        }
        const std::shared_ptr<Read> read = Start(ranges);
        for (size_t i = 0; i < ranges.size(); ++i) EXPECT_OK(Finish(*read, ranges[i], i));
      }
    });
  }
}

TEST_F(ReadTest, ManyRequestsAreInFlightToEachTargetAtOnce) {
  const auto blob = Store(4 * kChunk, 1, {1, 2, 3, 4});
  for (const uint32_t target : {1, 2, 3, 4}) fabric_->Set(target, &Target::stalled, true);
  std::vector<std::shared_ptr<Read>> reads(16);
  for (auto& read : reads) read = Start({All(blob)});
  for (const uint32_t target : {1, 2, 3, 4}) {
    EXPECT_EQ(fabric_->Get(target, &Target::waiting), 16);
    fabric_->Set(target, &Target::stalled, false);
  }
  for (const auto& read : reads) EXPECT_OK(Finish(*read, All(blob)));
}

TEST_F(ReadTest, RangesShareRequestsUpToTheirLimits) {
  std::vector<Range> ranges(kMaxRequestRanges + 1);
  for (Range& range : ranges) range = All(Store(100, 1, {1}));
  ranges.push_back(All(Store((2 * kMaxRequestBytes) + 1, 1, {2})));
  const std::shared_ptr<Read> read = Start(ranges);
  for (size_t i = 0; i < ranges.size(); ++i) EXPECT_OK(Finish(*read, ranges[i], i));
  EXPECT_EQ(fabric_->Get(1, &Target::reads), 2);
  EXPECT_EQ(fabric_->Get(2, &Target::reads), 3);
}

TEST_F(ReadTest, NeighboursAreFetchedAsOne) {
  const auto blob = Store(kChunk, 1, {1});
  std::vector<Range> ranges(2 * kMaxRequestRanges);
  for (size_t i = 0; i < ranges.size(); ++i) ranges[i] = {blob, i * 7 % ranges.size() * 50, 50};
  const std::shared_ptr<Read> read = Start(ranges);
  for (size_t i = 0; i < ranges.size(); ++i) EXPECT_OK(Finish(*read, ranges[i], i));
  EXPECT_EQ(fabric_->Get(1, &Target::reads), 1);
}

TEST_F(ReadTest, AHedgeGoesToAnIdleCopyAndTheLateAnswerIsDropped) {
  const auto blob = Store(kChunk, 2, {1, 2});
  for (const uint32_t target : {1, 2}) fabric_->Set(target, &Target::stalled, true);
  const std::shared_ptr<Read> read = Start({All(blob)});
  const std::shared_ptr<Read> rival = Start({All(blob)});
  EXPECT_EQ(read->Hedge(), 0) << "both are as busy";

  fabric_->Set(2, &Target::stalled, false);
  EXPECT_OK(Finish(*rival, All(blob)));
  EXPECT_FALSE(read->AwaitFor(absl::ZeroDuration()));
  EXPECT_EQ(read->Hedge(), 1);
  EXPECT_OK(Finish(*read, All(blob)));

  fabric_->Set(1, &Target::stalled, false);
  ASSERT_TRUE(Eventually([&] { return fabric_->Get(1, &Target::waiting) == 0; }));
  EXPECT_OK(Finish(*read, All(blob)));
}

TEST_F(ReadTest, AStalledTargetDelaysNoOtherAndIsPassedOver) {
  const auto stuck = Store(kChunk, 1, {1});
  fabric_->Set(1, &Target::stalled, true);
  const std::shared_ptr<Read> read = Start({All(stuck)});
  EXPECT_OK(ReadAll(Store(kChunk, 1, {2})));
  EXPECT_OK(ReadAll(Store(kChunk, 2, {1, 2})));

  Patience brief(absl::Milliseconds(1));
  EXPECT_THAT(read->Await(brief), FailsWith(EIO));
  fabric_->Set(1, &Target::stalled, false);
  EXPECT_OK(Finish(*read, All(stuck)));
}

TEST_F(ReadTest, ASlowCopyGetsASmallerShare) {
  constexpr size_t kChunks = 32;
  const auto mirrored = Store(kChunks * kChunk, 2, {1, 2});
  const auto slow = Store(kChunk, 1, {1});
  const auto fast = Store(kChunks * kChunk, 1, {2});
  fabric_->Set(1, &Target::stalled, true);
  const std::shared_ptr<Read> read = Start({All(slow)});
  EXPECT_FALSE(read->AwaitFor(absl::Milliseconds(200)));
  ASSERT_OK(ReadAll(fast));
  std::atomic<size_t> served = 0;
  fabric_->Set(1, &Target::forge, [&](const proto::ChunkReply& reply) {
    served += reply.range_errors_size();
    return reply.SerializeAsString();
  });
  fabric_->Set(1, &Target::stalled, false);
  ASSERT_OK(Finish(*read, All(slow)));
  served = 0;
  ASSERT_OK(ReadAll(mirrored));
  EXPECT_LE(served, kChunks / 4);
}

TEST_F(ReadTest, ALateWriteAfterFailoverLandsInABufferThatNobodyReads) {
  const auto blob = Store(3 * kChunk, 2, {1, 2});
  fabric_->Set(1, &Target::dead, true);
  const std::shared_ptr<Read> read = Start({All(blob)});
  ASSERT_OK(Finish(*read, All(blob)));
  const std::vector<fabric::Slice> kept = fabric_->Get(1, &Target::kept);
  ASSERT_EQ(kept.size(), 1);
  std::ranges::fill(kept[0].bytes(), 'x');
  EXPECT_OK(Finish(*read, All(blob)));
  EXPECT_THAT(reports_, testing::IsEmpty());
}

TEST_F(ReadTest, ADeadTargetCostsOneTimeOutAndIsUsedAgainOnceItAnswers) {
  const auto blob = Store(kChunk, 2, {1, 2});
  fabric_->Set(1, &Target::dead, true);
  for (int i = 0; i < 10; ++i) ASSERT_OK(ReadAll(blob));
  EXPECT_EQ(fabric_->Get(1, &Target::reads), 1);
  fabric_->Set(1, &Target::dead, false);
  EXPECT_TRUE(
      Eventually([&] { return ReadAll(blob).ok() && fabric_->Get(1, &Target::reads) > 1; }));
}

TEST_F(ReadTest, AFlippedByteIsMaskedAndReportedUntilEveryCopyHasOne) {
  const auto blob = Store((2 * kChunk) + 9, 2, {1, 2});
  Flip(1, 2);
  EXPECT_OK(ReadAll(blob));
  EXPECT_THAT(reports_, testing::ElementsAre(Report(2, 1)));

  Flip(2, 2);
  const std::vector<Range> ranges = {All(blob), {blob, 0, 2 * kChunk}};
  const std::shared_ptr<Read> read = Start(ranges);
  EXPECT_THAT(Finish(*read, ranges[0], 0), FailsSaying(EIO, "checksum"));
  EXPECT_OK(Finish(*read, ranges[1], 1));
  EXPECT_THAT(reports_, testing::ElementsAre(Report(2, 1), Report(2, 2)));
}

TEST_F(ReadTest, AnIntactChunkFromAnotherPlaceDoesNotPass) {
  const auto blob = Store(2 * kChunk, 1, {1});
  fabric_->With(1, [](Target& it) { std::swap(it.chunks.at({1, 0}), it.chunks.at({1, 1})); });
  EXPECT_THAT(ReadAll(blob), FailsSaying(EIO, "checksum"));
}

TEST_F(ReadTest, TheErrorIsTheOneThatLeavesTheMostHope) {
  const auto blob = Store(kChunk, 3, {1, 2, 3});
  for (const uint32_t target : {1, 2, 3}) Flip(target, 0);
  EXPECT_THAT(ReadAll(blob), FailsWith(EIO));
  fabric_->Set(2, &Target::chunks, {});
  EXPECT_THAT(ReadAll(blob), FailsWith(ENOENT));
  fabric_->Set(1, &Target::dead, true);
  EXPECT_THAT(ReadAll(blob), FailsWith(EHOSTUNREACH));
  EXPECT_THAT(ReadAll(Store(1, 1, {99})), FailsSaying(EHOSTUNREACH, "unknown"));
}

TEST_F(ReadTest, MalformedRepliesGiveNoBytesAndTheOtherCopyServes) {
  using Reply = proto::ChunkReply;
  const std::vector<void (*)(Reply&)> damages = {
      [](Reply& reply) { reply.Clear(); },
      [](Reply& reply) { reply.clear_checksums(); },
      [](Reply& reply) { reply.mutable_checksums()->RemoveLast(); },
      [](Reply& reply) { reply.mutable_range_errors()->RemoveLast(); },
      [](Reply& reply) { reply.set_range_errors(0, -7); },
      [](Reply& reply) { reply.mutable_error()->set_code(1 << 20); },
      [](Reply& reply) { reply.mutable_error()->set_code(ENOSPC); },
      nullptr};
  const auto alone = Store(2 * kChunk, 1, {1});
  const auto mirrored = Store(2 * kChunk, 2, {1, 2});
  for (const auto damage : damages) {
    fabric_->Set(1, &Target::forge, [damage](Reply reply) -> std::string {
      if (damage == nullptr) return "\xff\xff\xff";
      damage(reply);
      return reply.SerializeAsString();
    });
    EXPECT_OK(ReadAll(mirrored));
    EXPECT_THAT(ReadAll(alone), testing::Not(IsOk()));
    fabric_->Set(1, &Target::forge, nullptr);
    ASSERT_OK(ReadAll(alone));
  }
}

TEST_F(ReadTest, ClosingMayRaceWithReads) {
  const auto blob = Store(kChunk, 1, {1});
  std::atomic<int> reads = 0;
  const std::jthread reader([&] {
    while (ReadAll(blob).ok()) ++reads;
  });
  EXPECT_TRUE(Eventually([&] { return reads > 10; }));
  targets_->Close();
}

TEST(TargetsTest, NewsArrivesWhileTheFabricOpens) {
  proto::TargetInfo info;
  info.set_id(1);
  Targets targets({.open_caller = [&](const fabric::Address&) {
    std::jthread([&] { targets.Update(info); }).join();
    return std::make_unique<FakeFabric>();
  }});
  targets.Update(info);
  EXPECT_OK(targets.Allocate(1));
}

TEST_F(ReadTest, ClosingEndsReadsThatAreUnderWayOrDropped) {
  const auto blob = Store(kChunk, 2, {1, 2});
  for (const uint32_t target : {1, 2}) fabric_->Set(target, &Target::stalled, true);
  const std::weak_ptr<Read> dropped = Start({All(blob)});
  const std::shared_ptr<Read> read = Start({All(blob)});
  targets_->Close();
  EXPECT_THAT(Finish(*read, All(blob)), FailsWith(ECANCELED));
  EXPECT_TRUE(dropped.expired());
}

}  // namespace
}  // namespace millrace::blob
