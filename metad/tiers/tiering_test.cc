// The races of offloading, each forced, and then all of them at random.

#include <cstdint>
#include <functional>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/stripes.h"
#include "metad/healing/model_cluster.h"
#include "metad/testing/invariants.h"

namespace millrace::metad {
namespace {

using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

// Adds a bucket to the model, and the steps that targets take on it.
class TieringTest : public ModelCluster {
 protected:
  using Blobs = std::vector<uint64_t>;

  TieringTest() : tier_(AddTier("cold")) {}

  template <typename... Arguments>
  proto::AdminReply Request(std::string_view text, const Arguments&... arguments) {
    return Administer("tier { " + absl::Substitute(text, arguments...) + " }");
  }

  uint64_t AddTier(std::string_view name) {
    EXPECT_FALSE(
        Request("add { name: '$0' url: 's3://b/$0' secret_key: 'hush' }", name).has_error());
    const proto::ClusterStatus status = metad_.Status();
    const auto name_of = [](const proto::TierStatus& tier) { return tier.tier().name(); };
    return std::ranges::find(status.tiers(), name, name_of)->tier().id();
  }

  proto::TierReply Order(const Blobs& blobs, uint64_t tier, bool only_count = false) {
    const proto::AdminReply reply = Request("move { tier: $0 blobs: [$1] only_count: $2 }", tier,
                                            absl::StrJoin(blobs, ","), only_count);
    EXPECT_FALSE(reply.has_error()) << reply.error().message();
    return reply.tier();
  }

  proto::TierReport& NewsOf(uint32_t target) { return *drives_[target].news.mutable_tiers(); }
  proto::TierOrders Hear(uint32_t target) {
    NewsOf(target);
    Beat(target);
    return drives_[target].told.tiers();
  }

  // A third of a second goes by.
  void Tick() {
    metad_.Pass(absl::Milliseconds(334));
    client_.Renew();
    for (const auto& [id, drive] : drives_) Hear(id);
    EXPECT_OK(metad_.core().tiering().Step());
    Plan();
  }

  void Put(uint32_t worker, const proto::UploadOrder& order) {
    proto::TierReport::Result& result = *NewsOf(worker).add_uploaded();
    result.set_object(order.object());
    for (const proto::BlobRecord& blob : order.blobs()) {
      if (blob.has_tier() ? !bucket_.contains(blob.tier().object()) : !CanRead(blob)) {
        result.add_unreadable(blob.id());
      }
    }
    if (is_down_ || !result.unreadable().empty()) {
      return ToProto(Error(EIO, is_down_ ? "S3 is down" : "no copy"), result.mutable_error());
    }
    bucket_.insert(order.object());
  }

  void Erase(uint32_t worker, const proto::ObjectDeletion& deletion) {
    proto::TierReport::Result& result = *NewsOf(worker).add_deleted();
    result.set_object(deletion.object());
    if (is_down_) return ToProto(Error(EIO, "S3 is down"), result.mutable_error());
    bucket_.erase(deletion.object());
  }

  void WorkAll(uint32_t target) {
    if (!drives_[target].up) return;
    const proto::TierOrders orders = drives_[target].told.tiers();
    for (const proto::UploadOrder& order : orders.uploads()) Put(target, order);
    for (const proto::ObjectDeletion& deletion : orders.deletions()) Erase(target, deletion);
    Work(target);
  }

  void Live(int seconds = 4) {
    for (int tick = 0; tick < 3 * seconds; ++tick) {
      Tick();
      for (const auto& [id, drive] : drives_) WorkAll(id);
    }
  }

  std::pair<uint32_t, proto::UploadOrder> AwaitUpload() {
    for (int tick = 0; tick < 100; ++tick) {
      Tick();
      for (const auto& [id, drive] : drives_) {
        const proto::TierOrders orders = Hear(id);
        if (drive.up && !orders.uploads().empty()) return {id, orders.uploads(0)};
      }
    }
    ADD_FAILURE() << "no upload was ordered";
    return {1, {}};
  }

  void SkipAnHour() {
    metad_.clock().Advance(ObjectTable::kSecondDeletion);
    Live();
  }

  uint64_t Offloaded(uint64_t size, std::string_view layout = kTwoCopies) {
    const uint64_t blob = Write(size, layout);
    Order({blob}, tier_);
    Live();
    EXPECT_TRUE(IsOffloaded(blob));
    return blob;
  }
  bool IsOffloaded(uint64_t blob) { return RecordOf(blob).has_tier(); }

  // Gives the objects that records point at.
  std::set<uint64_t> ExpectNothingLost() {
    ExpectNothingMissing();
    std::set<uint64_t> used;
    for (const proto::BlobRecord& blob : Records()) {
      if (!blob.has_tier()) continue;
      used.insert(blob.tier().object());
      EXPECT_TRUE(bucket_.contains(blob.tier().object())) << "blob " << blob.id();
    }
    return used;
  }

  void ExpectTidy() {
    Live(10);
    SkipAnHour();
    EXPECT_EQ(bucket_, ExpectNothingLost());
    for (const Table table :
         {Table::kWishes, Table::kUploads, Table::kRecounts, Table::kDeletions}) {
      EXPECT_EQ(CountKeys(metad_.view(), table), 0) << static_cast<char>(table);
    }
    const proto::ClusterStatus status = metad_.Status();
    for (const proto::TierStatus& tier : status.tiers()) {
      EXPECT_EQ(tier.waiting_blobs() + tier.dead_objects(), 0);
    }
    ExpectWhole();
  }

  void SetPolicy(uint64_t inode, int idle_seconds) {
    EXPECT_FALSE(
        Request("set_policy { inode: $0 tier: $1 idle_seconds: $2 }", inode, tier_, idle_seconds)
            .has_error());
  }

  // A target says that it has seen later metadata.
  void FallBehind() {
    drives_[1].news.set_journal_position(UINT32_MAX);
    Hear(1);
  }
  void Accept() {
    EXPECT_FALSE(Administer("mend { accept_restore: true }").has_error());
    for (auto& [id, drive] : drives_) drive.news.set_trusts(true);
  }
  uint64_t Adopt(uint64_t object, uint64_t blob) {
    return Request("adopt { index { tier: $0 object: $1 blobs: $2 sizes: $3 } blobs: $2 }", tier_,
                   object, blob, RecordOf(blob).size())
        .tier()
        .adopted_blobs();
  }

  const uint64_t tier_;
  std::set<uint64_t> bucket_;
  bool is_down_ = false;
};

TEST_F(TieringTest, SmallBlobsShareAnObjectWhichGoesWithTheLastOfThem) {
  const Blobs blobs = {Write(100), Write(kChunk), Write(5 * kChunk)};
  EXPECT_EQ(Order(blobs, tier_).blobs_left(), 3);
  Live();
  EXPECT_EQ(bucket_.size(), 1);
  for (const auto& [id, drive] : drives_) EXPECT_THAT(drive.chunks, IsEmpty());
  Release(blobs[0]);
  Order({blobs[1]}, 0);
  Live();
  EXPECT_EQ(bucket_.size(), 1);
  EXPECT_EQ(metad_.Status().tiers(0).usage().bytes(), 5 * kChunk);
  Release(blobs[2]);
  Live();
  EXPECT_THAT(bucket_, IsEmpty());
  ExpectTidy();
}

TEST_F(TieringTest, ObjectsAreFilledButNotOverfilled) {
  Blobs blobs;
  for (const uint64_t mebibytes : {20, 100, 20, 20, 20}) {
    blobs.push_back(Write(mebibytes * kMiB, "copies: 1 chunk_size: 4194304"));
  }
  Order(blobs, tier_);
  Live();
  EXPECT_EQ(bucket_.size(), 3);
  EXPECT_EQ(RecordOf(blobs[0]).tier().object(), RecordOf(blobs[3]).tier().object());
  ExpectTidy();
}

TEST_F(TieringTest, ARecallGivesTheOldLayoutUnderNumbersOfItsOwn) {
  const uint64_t blob = Offloaded(5 * kChunk, "copies: 2 data_shards: 2 chunk_size: 65536");
  Order({blob}, 0);
  Live();
  const Stripes stripes = Stripes::Of(RecordOf(blob));
  EXPECT_EQ(stripes.data_shards, 2);
  EXPECT_EQ(stripes, stripes.Renumbered());
  ExpectTidy();
}

// A reader with the first record would take a chunk of data for one of parity.
TEST_F(TieringTest, ALayoutAppliedWhileOffloadedWaitsForTheRecallAndReusesNoNumber) {
  const uint64_t blob = Offloaded(5 * kMiB, "copies: 2 data_shards: 2 chunk_size: 1048576");
  Apply(blob, "copies: 3 chunk_size: 1048576");
  Live();
  EXPECT_TRUE(IsOffloaded(blob));
  Order({blob}, 0);
  Live();
  EXPECT_EQ(RecordOf(blob).copies(), 3);
  EXPECT_NE(RecordOf(blob).first_chunk(), 0);
  ExpectTidy();
}

TEST_F(TieringTest, ABlobThatIsReleasedDuringItsUploadStaysReleased) {
  const uint64_t blob = Write(kChunk);
  Order({blob}, tier_);
  const auto [worker, order] = AwaitUpload();
  Put(worker, order);
  Release(blob);
  ExpectTidy();
  EXPECT_THAT(Records(), IsEmpty());
}

TEST_F(TieringTest, ARecallDuringTheUploadKeepsThatBlobOnTheTargets) {
  const Blobs blobs = {Write(kChunk), Write(kChunk)};
  Order(blobs, tier_);
  const auto [worker, order] = AwaitUpload();
  Put(worker, order);
  Order({blobs[0]}, 0);
  ExpectTidy();
  EXPECT_FALSE(IsOffloaded(blobs[0]));
  EXPECT_TRUE(IsOffloaded(blobs[1]));
}

TEST_F(TieringTest, TheSwapCallsOffAMoveThatIsUnderWay) {
  const uint64_t blob = Write(3 * kChunk);
  Order({blob}, tier_);
  const auto [uploader, upload] = AwaitUpload();
  ASSERT_EQ(Change(RecordOf(blob).targets(0), "DRAIN"), 0);
  const auto [mover, move] = AwaitMove();
  Put(uploader, upload);
  Hear(uploader);
  ASSERT_TRUE(IsOffloaded(blob));
  Copy(mover, move);
  ExpectTidy();
  EXPECT_TRUE(IsOffloaded(blob));
}

TEST_F(TieringTest, TheSwapFreesTheChunksOfABlobThatHasMovedDuringItsUpload) {
  const uint64_t blob = Write(3 * kChunk);
  Order({blob}, tier_);
  const auto [uploader, upload] = AwaitUpload();
  Put(uploader, upload);
  const proto::Heartbeat late = std::exchange(drives_[uploader].news, {});
  ASSERT_EQ(Change(RecordOf(blob).targets(0), "DRAIN"), 0);
  Settle();
  drives_[uploader].news = late;
  Live();
  for (const auto& [id, drive] : drives_) EXPECT_THAT(drive.chunks, IsEmpty());
  ExpectTidy();
}

TEST_F(TieringTest, AnOffloadDuringTheRecallKeepsTheObject) {
  const uint64_t blob = Offloaded(kChunk);
  Order({blob}, 0);
  const auto [mover, move] = AwaitMove();
  Copy(mover, move);
  Order({blob}, tier_);
  ExpectTidy();
  EXPECT_TRUE(IsOffloaded(blob));
}

TEST_F(TieringTest, TheLateDeleteOfAnOffloadSparesWhatARecallHasWritten) {
  const uint64_t blob = Offloaded(kChunk, "copies: 3 chunk_size: 65536");
  Order({blob}, 0);
  Live();
  Order({blob}, tier_);
  const auto [worker, upload] = AwaitUpload();
  Put(worker, upload);
  Hear(worker);
  ASSERT_EQ(drives_[worker].told.orders_size(), 1);
  const proto::DeleteOrder late = drives_[worker].told.orders(0);
  Order({blob}, 0);
  const auto [mover, move] = AwaitMove();
  Copy(mover, move);
  Delete(worker, late);
  ExpectTidy();
  EXPECT_FALSE(IsOffloaded(blob));
}

TEST_F(TieringTest, AnUploadThatLandsAfterItsDeletionIsDeletedAgain) {
  const uint64_t blob = Write(kChunk);
  Order({blob}, tier_);
  const auto [worker, order] = AwaitUpload();
  drives_[worker].up = false;
  Live(10);
  ASSERT_TRUE(IsOffloaded(blob));
  drives_[worker].up = true;
  Put(worker, order);
  Live();
  EXPECT_EQ(bucket_.size(), 2);
  EXPECT_NE(RecordOf(blob).tier().object(), order.object());
  ExpectTidy();
}

TEST_F(TieringTest, NoOrderLeavesBeforeItIsDurable) {
  const uint64_t blob = Write(kChunk);
  Order({blob}, tier_);
  const auto [worker, order] = AwaitUpload();
  Restart(SIZE_MAX);
  EXPECT_EQ(Hear(worker).uploads(0).object(), order.object());
  Live();
  Release(blob);
  while (!bucket_.empty() && !HasFailure()) {
    Tick();
    for (const auto& [id, drive] : drives_) WorkAll(id);
  }
  Restart(SIZE_MAX);
  EXPECT_THAT(Records(), IsEmpty());
  ExpectTidy();
}

TEST_F(TieringTest, WhileS3IsDownNothingIsDroppedAndStatusSaysWhy) {
  const uint64_t dead = Offloaded(kChunk);
  is_down_ = true;
  Release(dead);
  const uint64_t blob = Write(kChunk);
  Order({blob}, tier_);
  Live(10);
  EXPECT_FALSE(IsOffloaded(blob));
  EXPECT_EQ(Order({blob}, tier_, /*only_count=*/true).trouble(), "S3 is down");
  EXPECT_THAT(metad_.Status().problems(), testing::Contains(HasSubstr("S3 is down")));
  is_down_ = false;
  ExpectTidy();
  EXPECT_TRUE(IsOffloaded(blob));
  EXPECT_THAT(metad_.Status().problems(), IsEmpty());
}

TEST_F(TieringTest, ReadsThatSucceedDoNotHideUploadsThatFail) {
  is_down_ = true;
  const uint64_t blob = Write(kChunk);
  Order({blob}, tier_);
  Live(10);
  NewsOf(1).add_contacts()->set_tier(tier_);
  Hear(1);
  EXPECT_EQ(Order({blob}, tier_, /*only_count=*/true).trouble(), "S3 is down");
}

TEST_F(TieringTest, AMissingObjectIsAProblemOnlyWhileARecordPointsAtIt) {
  const uint64_t blob = Offloaded(kChunk);
  const auto miss = [&](uint64_t object) {
    for (const uint32_t target : {1, 2}) {
      *NewsOf(target).add_contacts() = Parse<proto::TierReport::Contact>(
          "tier: $0 failure: 'gone' missed { blob: $1 object: $2 }", tier_, blob, object);
      Hear(target);
    }
    return metad_.Status().tiers(0).trouble();
  };
  EXPECT_EQ(miss(7), "");
  EXPECT_EQ(miss(RecordOf(blob).tier().object()), "gone");
}

TEST_F(TieringTest, ReadsThatSucceedDoNotHideAMissingObject) {
  const uint64_t blob = Offloaded(kChunk);
  *NewsOf(1).add_contacts() =
      Parse<proto::TierReport::Contact>("tier: $0 failure: 'gone' missed { blob: $1 object: $2 }",
                                        tier_, blob, RecordOf(blob).tier().object());
  Hear(1);
  NewsOf(2).add_contacts()->set_tier(tier_);
  Hear(2);
  EXPECT_EQ(metad_.Status().tiers(0).trouble(), "gone");
  Live(130);
  EXPECT_EQ(metad_.Status().tiers(0).trouble(), "");
}

TEST_F(TieringTest, ANewEndpointMustHaveTheObjectsAndGetsTheUploadsAnew) {
  const auto move = [&](int listed) {
    return Request("add { name: 'cold' url: 's3://b/cold' endpoint: 'new' } objects_listed: $0",
                   listed)
        .error()
        .code();
  };
  Offloaded(kChunk);
  EXPECT_EQ(move(0), ENOTEMPTY);
  const uint64_t blob = Write(kChunk);
  Order({blob}, tier_);
  const auto [worker, order] = AwaitUpload();
  Put(worker, order);
  EXPECT_EQ(move(1), 0);
  ExpectTidy();
  EXPECT_TRUE(IsOffloaded(blob));
  EXPECT_NE(RecordOf(blob).tier().object(), order.object());
}

TEST_F(TieringTest, WhoeverWaitsForARecallHearsThatItWasTakenBack) {
  const uint64_t blob = Offloaded(kChunk);
  EXPECT_EQ(Order({blob}, 0).blobs_diverted(), 0);
  Order({blob}, tier_);
  EXPECT_EQ(Order({blob}, 0, /*only_count=*/true).blobs_diverted(), 1);
}

TEST_F(TieringTest, RepairsAreListedBeforeRecalls) {
  const Blobs cold = {Offloaded(kChunk), Offloaded(kChunk), Offloaded(kChunk)};
  const uint64_t hot = Write(kChunk, "copies: 3 chunk_size: 65536");
  Order(cold, 0);
  AwaitMove();
  Administer(absl::Substitute("mend { bad_copies { blob: $0 target: 1 } }", hot));
  Tick();
  Hear(1);
  ASSERT_GE(drives_[1].told.moves_size(), 2);
  EXPECT_EQ(drives_[1].told.moves(0).from().id(), hot);
}

TEST_F(TieringTest, ABlobThatCannotBeReadHoldsUpNoOther) {
  const Blobs blobs = {Write(kChunk), Write(kChunk)};
  for (auto& [id, drive] : drives_) drive.chunks.erase({blobs[0], 0});
  Order(blobs, tier_);
  Live(10);
  EXPECT_TRUE(IsOffloaded(blobs[1]));
  EXPECT_EQ(Order(blobs, tier_, /*only_count=*/true).trouble(), "no copy");
  Release(blobs[0]);
  ExpectTidy();
}

TEST_F(TieringTest, ADamagedRecordKeepsItsObject) {
  const Blobs blobs = {Write(kChunk), Write(kChunk)};
  Order(blobs, tier_);
  Live();
  metad_.Damage(Key(Table::kBlobs, blobs[0]));
  Release(blobs[1]);
  EXPECT_THAT(metad_.core().tiering().Step(), FailsWith(EIO));
  EXPECT_EQ(CountKeys(metad_.view(), Table::kDeletions), 0);
}

TEST_F(TieringTest, AnOldStoreNeverDeletesAnUploadThatMayHaveSucceeded) {
  const uint64_t blob = Write(kChunk);
  Order({blob}, tier_);
  const auto [worker, order] = AwaitUpload();
  // So it went on, in the time that this store knows nothing of.
  bucket_.insert(order.object());
  for (auto& [id, drive] : drives_) drive.chunks.clear();
  FallBehind();
  Live();
  EXPECT_EQ(Request("move { tier: $0 }", tier_).error().code(), EBUSY);
  Accept();
  Live();
  ASSERT_TRUE(bucket_.contains(order.object()));
  EXPECT_EQ(Adopt(order.object(), blob), 0) << "its chunks are not known to be missing";
  for (const uint32_t target : TargetSet{1, 2, 3}) {
    Administer(absl::Substitute("mend { bad_copies { blob: $0 target: $1 } }", blob, target));
  }
  EXPECT_EQ(Adopt(order.object(), blob), 1);
  ExpectTidy();
}

TEST_F(TieringTest, OnlyTargetsHearOfCredentials) {
  EXPECT_EQ(Hear(1).tiers(0).secret_key(), "hush");
  EXPECT_THAT(metad_.Status().SerializeAsString(), Not(HasSubstr("hush")));
  SetPolicy(1, 100);
  EXPECT_THAT(metad_.Status().tiers(0).policies(), IsEmpty())
      << "their paths are not for everybody";
}

TEST_F(TieringTest, BadRequestsAreRefused) {
  const auto refusal = [&](const auto&... words) { return Request(words...).error().code(); };
  EXPECT_EQ(refusal("add { name: 'a b' url: 's3://b' }"), EINVAL);
  EXPECT_EQ(refusal("add { name: 'cold' url: 's3://b/other' }"), EEXIST);
  EXPECT_EQ(refusal("add { name: 'other' url: 's3://b/cold' }"), EEXIST);
  EXPECT_EQ(refusal("move { tier: 2 }"), ENOENT);
  EXPECT_EQ(refusal("set_policy { inode: 1 tier: $0 }", tier_), EINVAL);
  EXPECT_EQ(refusal("set_policy { inode: 999999 tier: $0 idle_seconds: 1 }", tier_), EINVAL);
  EXPECT_EQ(refusal("set_policy { inode: 1 }"), ENOENT);
  EXPECT_EQ(refusal("adopt { index { tier: $0 object: 1 blobs: 1 } }", tier_), EINVAL);
  EXPECT_EQ(refusal(""), ENOSYS);
  const uint64_t blob = Offloaded(kChunk);
  EXPECT_EQ(refusal("remove: $0", tier_), EBUSY);
  Release(blob);
  Live();
  EXPECT_EQ(refusal("remove: $0", tier_), 0);
}

TEST_F(TieringTest, APolicyOffloadsOnlyWhatIsIdleAndRecallsWhatIsRead) {
  const uint64_t idle = Write(kChunk);
  const uint64_t busy = Write(kChunk);
  SetPolicy(1, 8);
  Live(7);
  EXPECT_FALSE(IsOffloaded(idle));
  NewsOf(2).add_read(busy);
  Restart(0);
  Live(7);
  EXPECT_TRUE(IsOffloaded(idle));
  EXPECT_FALSE(IsOffloaded(busy));

  const uint64_t object = RecordOf(idle).tier().object();
  NewsOf(3).add_read(idle);
  Live(3);
  EXPECT_FALSE(IsOffloaded(idle));
  *NewsOf(1).add_fetched() = Parse<proto::BlobInObject>("blob: $0 object: $1", idle, object);
  EXPECT_EQ(Hear(1).departed_size(), 1);
}

TEST_F(TieringTest, AReadDuringThePolicysUploadKeepsTheBlob) {
  const uint64_t blob = Write(kChunk);
  SetPolicy(1, 5);
  const auto [worker, order] = AwaitUpload();
  Put(worker, order);
  NewsOf(worker).add_read(blob);
  Live(3);
  EXPECT_EQ(RecordOf(blob).generation(), 1);
  EXPECT_THAT(bucket_, IsEmpty());
}

TEST_F(TieringTest, APolicyRecallsNothingOntoCrowdedDrivesButACommandDoes) {
  const uint64_t blob = Offloaded(kChunk);
  const auto live_crowded = [&] {
    for (int tick = 0; tick < 12; ++tick) {
      for (const auto& [id, drive] : drives_) {
        drives_[id].news.set_used_bytes(TestMetad::HeartbeatOf(id).capacity_bytes() / 10 * 9);
        Hear(id);
        WorkAll(id);
      }
      Plan();
    }
  };
  SetPolicy(1, 1000);
  Live(1);
  NewsOf(3).add_read(blob);
  live_crowded();
  EXPECT_TRUE(IsOffloaded(blob));
  EXPECT_EQ(CountKeys(metad_.view(), Table::kConversions), 0);
  Order({blob}, 0);
  live_crowded();
  EXPECT_FALSE(IsOffloaded(blob));
}

TEST_F(TieringTest, WhatAPolicyHasQueuedEndsWithIt) {
  const uint64_t blob = Write(kChunk);
  SetPolicy(1, 1);
  AwaitUpload();
  EXPECT_FALSE(Request("set_policy { inode: 1 }").has_error());
  ExpectTidy();
  EXPECT_FALSE(IsOffloaded(blob));
}

TEST_F(TieringTest, APolicyFurtherDownRulesAndEndsWithItsDirectory) {
  const uint64_t outer = Write(kChunk);
  const uint64_t directory = client_.MakeDirectory(1, "kept");
  const uint64_t below = client_.MakeDirectory(directory, "below");
  proto::BlobRecord inner = client_.AppendBlob(client_.MakeFile(below, "file"), 100);
  const uint64_t doomed = client_.MakeDirectory(1, "doomed");
  Store(RecordOf(inner.id()));
  SetPolicy(1, 1);
  SetPolicy(directory, 1000);
  SetPolicy(doomed, 1);
  client_.Do("remove { directory: 1 name: 'doomed' is_directory: true }");
  Live(8);
  EXPECT_TRUE(IsOffloaded(outer));
  EXPECT_FALSE(IsOffloaded(inner.id()));
  EXPECT_EQ(CountKeys(metad_.view(), Table::kPolicies), 2);
}

TEST_F(TieringTest, AnyOrderOfStepsLosesAndLeaksNothing) {
  const std::vector<uint64_t> places = {0, tier_, AddTier("colder")};
  const std::vector<std::string_view> layouts = {kTwoCopies, "copies: 3 chunk_size: 131072",
                                                 "copies: 2 data_shards: 2 chunk_size: 65536"};
  std::mt19937 random(1);
  const auto pick = [&](const auto& items) { return items[random() % items.size()]; };
  const auto target = [&] { return 1 + static_cast<uint32_t>(random() % 3); };
  Blobs blobs = {Write(kChunk)};
  const std::vector<std::function<void()>> steps = {
      [&] { blobs.push_back(Write(1 + (random() % (5 * kChunk)), pick(layouts))); },
      [&] {
        if (blobs.size() < 8) return;
        std::swap(blobs[random() % blobs.size()], blobs.back());
        Release(blobs.back());
        blobs.pop_back();
      },
      [&] { Order({pick(blobs), pick(blobs)}, pick(places)); },
      [&] { Apply(pick(blobs), pick(layouts)); },
      [&] { is_down_ = random() % 4 == 0; },
      [&] { Tick(); },
      [&] { Live(1); },
      [&] { WorkAll(target()); },
      [&] { WorkAll(target()); },
      [&] { Sweep(target()); },
      [&] { drives_[target()].news.Clear(); },
      [&] {
        if (random() % 8 == 0) Restart(0);
      },
  };
  size_t most_objects = 0;
  for (int step = 0; step < 1000 && !HasFailure(); ++step) {
    pick(steps)();
    most_objects = std::max(most_objects, ExpectNothingLost().size());
  }
  EXPECT_GE(most_objects, 3);
  is_down_ = false;
  Live(20);
  ExpectTidy();
}

}  // namespace
}  // namespace millrace::metad
