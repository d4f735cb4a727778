#include "blob/writer.h"

#include <random>

#include "blob/fake_allocator.h"
#include "blob/fake_fabric.h"
#include "common/testing.h"

namespace millrace::blob {
namespace {

using Target = FakeFabric::Target;
using testing::ElementsAre;
using testing::IsEmpty;
constexpr size_t kChunkSize = FakeAllocator::kChunkSize;
constexpr uint32_t kTargets = FakeAllocator::kTargets;

class WriterTest : public testing::Test {
 protected:
  // What the blobs hold. Every copy must be there, and no blob or chunk may go unaccounted for.
  std::string Stored(const std::vector<WrittenBlob>& blobs) {
    std::string stream;
    for (const WrittenBlob& written : blobs) {
      EXPECT_FALSE(allocator_.abandoned.contains(written.id));
      const Blob& blob = allocator_.given.at(written.id);
      const size_t start = stream.size();
      const uint32_t chunks = DivideRoundingUp(written.size, kChunkSize);
      for (uint32_t index = 0; index < chunks; ++index) {
        const std::string bytes = ChunkOn(blob.TargetsOf(index)[0], blob.id, index);
        EXPECT_TRUE(bytes == ChunkOn(blob.TargetsOf(index)[1], blob.id, index));
        stream += bytes;
      }
      EXPECT_EQ(stream.size() - start, written.size);
      for (const TargetId target : blob.TargetsOf(chunks)) {
        EXPECT_TRUE(written.has_surplus || ChunkOn(target, blob.id, chunks).empty());
      }
    }
    EXPECT_EQ(blobs.size() + allocator_.abandoned.size(), allocator_.given.size());
    return stream;
  }

  std::string ChunkOn(TargetId target, BlobId blob, uint32_t index) {
    return fabric_->With(target.value(), [&](const Target& it) {
      const auto found = it.chunks.find({blob.value(), index});
      return found == it.chunks.end() ? "" : found->second.bytes;
    });
  }

  template <typename T>
  void SetAll(T Target::* field, const std::type_identity_t<T>& value) {
    for (uint32_t id = 1; id <= kTargets; ++id) fabric_->Set(id, field, value);
  }

  // Appends what the writer does not yet have of bytes_, up to `end`.
  absl::Status AppendUpTo(size_t end, Patience& patience) {
    return writer_->Append(std::span(bytes_).first(end).subspan(writer_->size()), patience);
  }
  absl::Status WriteTheRest() {
    RETURN_IF_ERROR(AppendUpTo(bytes_.size(), patient_));
    return writer_->Finish(patient_);
  }
  void Restart(MemoryBudget& budget) {
    writer_.emplace(*targets_, allocator_, budget, kChunkSize);
    allocator_.given.clear();
    allocator_.abandoned.clear();
    SetAll(&Target::chunks, {});
  }

  std::string bytes_ = Noise(1, (20 * kChunkSize) + 123);
  Patience patient_{absl::Minutes(1)};
  Patience interrupted_{absl::Minutes(1), [] { return true; }, absl::ZeroDuration()};
  MemoryBudget budget_{kGiB};
  MemoryBudget small_budget_{8 * kChunkSize};
  FakeFabric* fabric_ = nullptr;
  std::unique_ptr<Targets> targets_ = FakeFabric::NewTargets(kTargets, {}, fabric_);
  FakeAllocator allocator_{*targets_};
  std::optional<Writer> writer_{std::in_place, *targets_, allocator_, budget_, kChunkSize};
};

TEST_F(WriterTest, AnyStreamInAnyPiecesMakesOneBlob) {
  std::mt19937_64 random(1);
  for (const size_t size :
       {size_t{0}, size_t{1}, kChunkSize - 1, kChunkSize, kChunkSize + 1, 9 * kChunkSize}) {
    Restart(budget_);
    bytes_ = Noise(size, size);
    while (writer_->size() < size) {
      const size_t count = random() % (2 * kChunkSize) >> random() % 12;
      ASSERT_OK(AppendUpTo(std::min(size, writer_->size() + count), patient_));
    }
    ASSERT_OK(writer_->Finish(patient_));
    const std::vector<WrittenBlob> blobs = writer_->TakeBlobs();
    EXPECT_EQ(blobs.size(), size == 0 ? 0 : 1);
    EXPECT_TRUE(Stored(blobs) == bytes_);
    EXPECT_EQ(budget_.used(), 0);
  }
}

TEST_F(WriterTest, ChunksGoToAllTargetsWithoutWaitingForAnswers) {
  SetAll(&Target::stalled, true);
  ASSERT_OK(AppendUpTo(20 * kChunkSize, patient_));
  for (uint32_t id = 1; id <= kTargets; ++id) EXPECT_EQ(fabric_->Get(id, &Target::waiting), 10);
  EXPECT_THAT(writer_->TakeBlobs(), IsEmpty());
  EXPECT_THAT(allocator_.abandoned, ElementsAre(BlobId(1)));
}

TEST_F(WriterTest, AFailureInMidStreamKeepsThePrefixAndMovesTheRest) {
  ASSERT_OK(AppendUpTo(5 * kChunkSize, patient_));
  ASSERT_TRUE(Eventually([&] { return budget_.used() == 0; }));
  fabric_->Set(3, &Target::dead, true);
  ASSERT_OK(WriteTheRest());
  const std::vector<WrittenBlob> blobs = writer_->TakeBlobs();
  ASSERT_EQ(blobs.size(), 2);
  EXPECT_EQ(blobs[0].size, 5 * kChunkSize);
  EXPECT_TRUE(blobs[0].has_surplus);
  EXPECT_FALSE(blobs[1].has_surplus);
  EXPECT_TRUE(Stored(blobs) == bytes_);
}

TEST_F(WriterTest, ABlobWhoseFirstChunkFailsIsAbandoned) {
  fabric_->Set(2, &Target::forge, [](const proto::ChunkReply&) { return "\xff\xff\xff"; });
  ASSERT_OK(WriteTheRest());
  EXPECT_THAT(allocator_.abandoned, ElementsAre(BlobId(1)));
  EXPECT_TRUE(Stored(writer_->TakeBlobs()) == bytes_);
}

TEST_F(WriterTest, BlobsThatNobodyTookAreAbandoned) {
  ASSERT_OK(WriteTheRest());
  writer_.reset();
  EXPECT_THAT(allocator_.abandoned, ElementsAre(BlobId(1)));
}

TEST_F(WriterTest, TheStreamSurvivesTargetsThatDieAndFillAtRandom) {
  for (int seed = 0; seed < 8; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937_64 random(seed);
    Restart(seed % 2 == 0 ? budget_ : small_budget_);
    const uint32_t victim = 1 + (random() % kTargets);
    fabric_->Set(1 + (victim % kTargets), &Target::room, random() % 10);
    ASSERT_OK(AppendUpTo(random() % bytes_.size(), patient_));
    fabric_->Set(victim, &Target::dead, true);
    ASSERT_OK(WriteTheRest());
    EXPECT_TRUE(Stored(writer_->TakeBlobs()) == bytes_);
    SetAll(&Target::dead, false);
    SetAll(&Target::room, SIZE_MAX);
    ASSERT_TRUE(Eventually([&] { return targets_->Suspects().empty(); }));
  }
}

TEST_F(WriterTest, AFullClusterGivesEnospcAndKeepsWhatFitted) {
  SetAll(&Target::room, 3);
  EXPECT_THAT(WriteTheRest(), FailsWith(ENOSPC));
  EXPECT_TRUE(Stored(writer_->TakeBlobs()) == bytes_.substr(0, 6 * kChunkSize));
  EXPECT_THAT(targets_->Suspects(), IsEmpty());
  EXPECT_EQ(budget_.used(), 0);
}

TEST_F(WriterTest, WithTooFewTargetsItWaitsAndNeverSettlesForFewerCopies) {
  for (const uint32_t target : {1, 2, 3}) fabric_->Set(target, &Target::dead, true);
  Patience brief(absl::Milliseconds(100));
  absl::Status status = AppendUpTo(bytes_.size(), brief);
  if (status.ok()) status = writer_->Finish(brief);
  EXPECT_THAT(status, FailsSaying(EIO, "gave up"));
  EXPECT_THAT(writer_->TakeBlobs(), IsEmpty());
}

TEST_F(WriterTest, AStalledTargetTiesUpNoMoreThanTheBudgetAndAnInterruptionLosesNothing) {
  Restart(small_budget_);
  fabric_->Set(1, &Target::stalled, true);
  EXPECT_THAT(AppendUpTo(bytes_.size(), interrupted_), FailsWith(EINTR));
  EXPECT_LE(small_budget_.used(), 8 * kChunkSize);
  fabric_->Set(1, &Target::stalled, false);
  ASSERT_OK(AppendUpTo(bytes_.size(), patient_));

  SetAll(&Target::stalled, true);
  EXPECT_THAT(writer_->Finish(interrupted_), FailsWith(EINTR));
  SetAll(&Target::stalled, false);
  ASSERT_OK(writer_->Finish(patient_));
  EXPECT_TRUE(Stored(writer_->TakeBlobs()) == bytes_);
}

TEST_F(WriterTest, RepeatedInterruptionsDoNotPileUpMemory) {
  Restart(small_budget_);
  fabric_->Set(1, &Target::stalled, true);
  for (int i = 0; i < 8; ++i)
    ASSERT_THAT(AppendUpTo(bytes_.size(), interrupted_), FailsWith(EINTR));
  EXPECT_LE(small_budget_.used(), 9 * kChunkSize);
}

}  // namespace
}  // namespace millrace::blob
