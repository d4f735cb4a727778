// The races of a move, each forced, and then all of them at random.

#include <cctype>
#include <cstdint>
#include <functional>
#include <random>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "metad/healing/model_cluster.h"

namespace millrace::metad {
namespace {

class MovesTest : public ModelCluster {
 protected:
  // Has one copy of the blob move off its target, and gives that target.
  uint32_t Evict(uint64_t blob) {
    const uint32_t source = RecordOf(blob).targets(0);
    EXPECT_EQ(Change(source, "DRAIN"), 0);
    return source;
  }
};

TEST_F(MovesTest, ALateDeleteSparesAChunkThatHasMovedBack) {
  const uint64_t blob = Write(kChunk);
  const uint32_t first = Evict(blob);
  const auto [second, away] = AwaitMove();
  Copy(second, away);
  Beat(second);
  Beat(first);
  ASSERT_EQ(drives_[first].told.orders_size(), 1);
  const proto::DeleteOrder late = drives_[first].told.orders(0);

  ASSERT_EQ(Change(first, "REOPEN"), 0);
  ASSERT_EQ(Change(second, "DRAIN"), 0);
  const auto [worker, back] = AwaitMove();
  ASSERT_EQ(worker, first);
  Copy(first, back);
  Delete(first, late);
  Beat(first);
  EXPECT_TRUE(Names(RecordOf(blob), first));
  ExpectWhole();
}

TEST_F(MovesTest, ASweepsLateAnswerSparesWhatAMoveHasWrittenSince) {
  const uint64_t blob = Write(kChunk);
  const proto::BlobRecord record = RecordOf(blob);
  const uint32_t spare = 6 - record.targets(0) - record.targets(1);
  drives_[spare].chunks[{blob, 0}] = 1;
  Sweep(spare);
  ASSERT_EQ(drives_[spare].told.orders_size(), 1);
  const proto::DeleteOrder late = drives_[spare].told.orders(0);
  Evict(blob);
  const auto [worker, order] = AwaitMove();
  Copy(worker, order);
  Sweep(spare);
  EXPECT_EQ(drives_[spare].told.orders_size(), 0) << "a move covers its chunks";
  Delete(spare, late);
  ExpectWhole();
}

TEST_F(MovesTest, ABlobThatIsReleasedDuringItsMoveStaysReleased) {
  const uint64_t blob = Write(3 * kChunk);
  Evict(blob);
  const auto [worker, order] = AwaitMove();
  Copy(worker, order);
  Release(blob);
  Settle();
  EXPECT_EQ(RecordOf(blob).id(), 0);
  for (const auto& [id, drive] : drives_)
    EXPECT_TRUE(drive.chunks.empty()) << "that needs no sweep";
}

TEST_F(MovesTest, AMoveThatWasCalledOffSwapsNothingAndItsLateChunksAreSwept) {
  const uint64_t blob = Write(kChunk);
  const uint32_t source = Evict(blob);
  const auto [worker, order] = AwaitMove();
  ASSERT_EQ(Change(source, "REOPEN"), 0);
  ASSERT_EQ(Change(worker, "DRAIN"), 0);
  Settle();
  Copy(worker, order);
  Beat(worker);
  EXPECT_EQ(RecordOf(blob).generation(), 1);
  ExpectWhole();
}

TEST_F(MovesTest, AResultDoesNotCountOnceItsDestinationHasBeenRemoved) {
  const uint64_t blob = Write(kChunk);
  const uint32_t source = Evict(blob);
  const auto [worker, order] = AwaitMove();
  Copy(worker, order);
  ASSERT_EQ(Change(worker, "REMOVE_DEAD"), 0);
  Beat(worker);
  EXPECT_TRUE(Names(RecordOf(blob), source));
}

TEST_F(MovesTest, ADrainWaitsForAnAllocationAndMovesWhatItBecomes) {
  proto::BlobRecord blob = client_.Allocate();
  const uint32_t target = blob.targets(0);
  ASSERT_EQ(Change(target, "REMOVE"), EINPROGRESS);
  Pass(absl::Seconds(8));
  Settle();
  ASSERT_EQ(Change(target, "REMOVE"), EINPROGRESS);

  blob.set_size(kChunk);
  Store(blob);
  client_.Do("commit { inode: $0 blobs { id: $1 size: 65536 } extents { length: 1 blob: $1 } }",
             client_.MakeFile(1, "late"), blob.id());
  ASSERT_EQ(Change(target, "REMOVE"), EBUSY);
  ExpectWhole();
  EXPECT_TRUE(drives_[target].chunks.empty());
  EXPECT_EQ(Change(target, "REMOVE"), 0);
}

TEST_F(MovesTest, ACommitOntoRemovedTargetsIsRepairedOrRefused) {
  proto::BlobRecord survivor = client_.Allocate();
  proto::BlobRecord doomed;
  do {
    doomed = client_.Allocate(1);
  } while (doomed.targets(0) != survivor.targets(0));
  survivor.set_size(kChunk);
  Store(survivor);
  Destroy(survivor.targets(0));
  Settle();
  const uint64_t file = client_.MakeFile(1, "late");
  constexpr std::string_view kCommit =
      "commit { inode: $0 append: true blobs { id: $1 size: 65536 } extents { length: 1 blob: $1 } "
      "}";
  EXPECT_EQ(client_.Try(kCommit, file, doomed.id()), ENXIO);
  EXPECT_EQ(client_.Try(kCommit, file, survivor.id()), 0);
  ExpectWhole();
}

TEST_F(MovesTest, ADriveThatComesBackKeepsTheLastCopyOfWhatHasMovedOnAndBeenLost) {
  const uint64_t blob = Write(kChunk);
  const proto::BlobRecord old = RecordOf(blob);
  const uint32_t absent = old.targets(0);
  drives_[absent].up = false;
  Pass(absl::Minutes(11));
  Settle();
  const proto::BlobRecord repaired = RecordOf(blob);
  const std::string mend = absl::Substitute(
      "mend { found { id: $0 size: 65536 chunk_size: 65536 copies: 2 targets: [$1, $2] } }", blob,
      absent, old.targets(1));
  EXPECT_EQ(Administer(mend).warnings_size(), 1) << "it is not lost yet";
  EXPECT_EQ(RecordOf(blob).generation(), repaired.generation());

  for (const uint32_t target : repaired.targets()) Destroy(target);
  drives_[absent].up = true;
  Settle();
  Sweep(absent);
  Work(absent);
  ASSERT_EQ(drives_[absent].chunks.size(), 1);
  EXPECT_EQ(Administer(mend).warnings_size(), 0);
  AddTarget();
  ExpectWhole();
}

TEST_F(MovesTest, AQueuedOrderSparesAColumnThatFsckHasFoundSince) {
  const uint64_t blob = Write(4 * kChunk, "copies: 1 stripe_width: 1 chunk_size: 65536");
  const uint32_t first = RecordOf(blob).targets(0);
  Apply(blob, "copies: 1 stripe_width: 2 chunk_size: 65536");
  const auto [worker, order] = AwaitMove();
  Copy(worker, order);
  Beat(worker);
  for (const uint32_t target : order.to().targets()) {
    if (target != first) Destroy(target);
  }
  ASSERT_EQ(Administer(absl::Substitute("mend { found { id: $0 size: 262144 chunk_size: 65536 "
                                        "copies: 1 targets: $1 } }",
                                        blob, first))
                .warnings_size(),
            0);
  Beat(first);
  Work(first);
  EXPECT_EQ(drives_[first].chunks.size(), 4);
}

TEST_F(MovesTest, ARemovedTargetThatStillRunsIsNoReasonToRemoveAnother) {
  const proto::BlobRecord blob = RecordOf(Write(kChunk));
  EXPECT_EQ(Change(blob.targets(0), "REMOVE_DEAD"), 0);
  EXPECT_EQ(Change(blob.targets(1), "REMOVE_DEAD"), EBUSY);
  ExpectWhole();
}

TEST_F(MovesTest, AMetadThatWentBackTakesWhatIsFoundOfABlobThatItIsStillMoving) {
  const uint64_t blob = Write(kChunk);
  const uint32_t source = Evict(blob);
  const auto [worker, order] = AwaitMove();
  Copy(worker, order);
  drives_[source].chunks.clear();
  drives_[worker].news = Parse<proto::Heartbeat>("journal_position: 1000000");
  Beat(worker);
  EXPECT_FALSE(Administer(absl::Substitute("mend { accept_restore: true found { id: $0 size: 65536 "
                                           "chunk_size: 65536 copies: 2 targets: [$1, $2] } }",
                                           blob, order.to().targets(0), order.to().targets(1)))
                   .has_error());
  for (auto& [id, drive] : drives_) drive.news.set_trusts(true);
  ExpectWhole();
}

// Who dies, and after how many of the move's steps.
class KilledMoveTest : public MovesTest,
                       public testing::WithParamInterface<std::tuple<char, int>> {};

TEST_P(KilledMoveTest, NothingIsLostAndNothingLeaks) {
  const auto [victim, steps] = GetParam();
  AddTarget();
  Settle();
  const uint64_t blob = Write(4 * kChunk, "copies: 2 stripe_width: 1 chunk_size: 65536");
  const uint32_t source = Evict(blob);
  const auto [worker, order] = AwaitMove();
  const std::vector<std::function<void()>> move = {
      [&] { Copy(worker, order, 2); }, [&] { Copy(worker, order); }, [&] { Beat(worker); },
      [&] { Beat(source); },           [&] { Work(source); },        [&] { Beat(source); }};
  for (int step = 0; step < steps; ++step) move[step]();

  if (victim == 'm') {
    Restart(SIZE_MAX);
  } else if (const uint32_t target = std::tolower(victim) == 's' ? source : worker;
             std::isupper(victim) != 0) {
    Destroy(target);
  } else {
    drives_[target] = {.chunks = drives_[target].chunks, .up = false};
    Pass(absl::Seconds(8));
    Settle();
    drives_[target].up = true;
  }
  ExpectNothingMissing();
  ExpectWhole();
  EXPECT_FALSE(Names(RecordOf(blob), source));
}

// metad, the source and the destination. Capitals never come back.
INSTANTIATE_TEST_SUITE_P(EachStep, KilledMoveTest,
                         testing::Combine(testing::Values('m', 's', 'd', 'S', 'D'),
                                          testing::Range(0, 7)));

class ShuffledMovesTest : public MovesTest, public testing::WithParamInterface<int> {};

TEST_P(ShuffledMovesTest, StepsInAnyOrderLoseNothing) {
  const std::vector<std::string> layouts = {
      "copies: 1 chunk_size: 65536", "copies: 3 chunk_size: 65536",
      "copies: 2 stripe_width: 2 chunk_size: 131072", "copies: 2 data_shards: 2 chunk_size: 65536",
      "copies: 2 data_shards: 3 chunk_size: 65536"};
  std::mt19937 random(GetParam());
  const auto any = [&](const auto& of) { return of[random() % of.size()]; };
  for (int i = 0; i < 3; ++i) AddTarget();
  std::vector<uint64_t> blobs(6);
  for (uint64_t& blob : blobs) blob = Write(1 + (random() % (7 * kChunk)), any(layouts));
  // Any order that was ever given may be carried out at any later time.
  std::vector<std::function<void()>> given = {[] {}};

  for (int step = 0; step < 500 && !HasFailure(); ++step) {
    const uint32_t target = 1 + (random() % drives_.size());
    const uint32_t choice = random() % 40;
    if (choice == 0) {
      Restart(random() % 4);
    } else if (choice == 1) {
      uint64_t& blob = blobs[random() % blobs.size()];
      Release(std::exchange(blob, Write(1 + (random() % (7 * kChunk)), layouts[0])));
      client_.Do("sync {}");
    } else if (choice < 4) {
      Apply(any(blobs), any(layouts));
    } else if (choice < 6) {
      for (const auto& [id, drive] : drives_) Change(id, id == target ? "DRAIN" : "REOPEN");
    } else if (choice < 14) {
      any(given)();
    } else if (choice < 24) {
      Plan();
    } else {
      choice == 24 ? Sweep(target) : Beat(target);
      for (const auto& order : drives_[target].told.moves())
        given.emplace_back([=, this] { Copy(target, order); });
      for (const auto& order : drives_[target].told.orders())
        given.emplace_back([=, this] { Delete(target, order); });
      if (choice % 2 == 0) Work(target);
    }
    ExpectNothingMissing();
  }
  ExpectWhole();
}

INSTANTIATE_TEST_SUITE_P(Seeds, ShuffledMovesTest, testing::Range(0, 4));

}  // namespace

}  // namespace millrace::metad
