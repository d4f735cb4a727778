// A standby that cannot simply follow: checkpoints, reseeding, and an etcd that has gone back.

#include <filesystem>

#include "absl/strings/str_cat.h"
#include "metad/failover/failover_fixture.h"

namespace millrace::metad {
namespace {

TEST_F(FailoverTest, ANewOrFarBehindStandbyStartsFromACheckpoint) {
  b_.Publish();
  ASSERT_OK(Commit(*leader_, 1, 2 * kKiB));
  a_.Publish();
  ASSERT_OK(leader_->Trim(/*limit=*/kKiB));
  for (Peer* peer : {&b_, &c_}) {
    EXPECT_TRUE(peer->Follow()->needs_checkpoint);
    peer->CopyFrom(a_);
  }
  ASSERT_OK(Commit(*leader_, 2));
  for (Peer* peer : {&b_, &c_}) {
    EXPECT_FALSE(peer->Follow()->needs_checkpoint);
    EXPECT_TRUE(peer->Has(1) && peer->Has(2));
  }
}

TEST_F(FailoverTest, AnEmptyEtcdIsSeededOnlyOnRequestAndIdsThenJump) {
  const auto epoch = [&] {
    proto::StoreHeader header;
    CHECK_OK(a_.replica->database().latest().Load(Key(Table::kSingles, Single::kHeader), header));
    return header.epoch();
  };
  ASSERT_OK(Commit(*leader_, 1));
  ASSERT_OK(b_.Follow());
  EXPECT_THAT(b_.follower.Reseed(1), FailsWith(EBUSY));
  EmptyEtcd();
  EXPECT_THAT(Commit(*leader_, 2), FailsWith(EAGAIN));
  EXPECT_THAT(a_.Follow(), FailsSaying(ENOENT, "reseed"));
  EXPECT_THAT(c_.Follow(), FailsWith(ENODATA));
  const uint64_t before = epoch();
  const uint64_t history = b_.replica->mark().history();

  ASSERT_OK(a_.follower.Reseed(1));
  EXPECT_NE(a_.Stand(), nullptr);
  EXPECT_GT(epoch(), before + 1000);
  EXPECT_TRUE(b_.Follow()->needs_checkpoint);
  b_.CopyFrom(a_);
  EXPECT_TRUE(std::filesystem::exists(b_.home.path() /
                                      absl::StrCat("db.superseded-0-", absl::Hex(history))));
}

TEST_F(FailoverTest, AReseedThatLosesItsRaceNeverHappensLater) {
  ASSERT_OK(Commit(*leader_, 0));
  ASSERT_OK(b_.Follow());
  ASSERT_OK(Commit(*leader_, 1));
  leader_->Resign();
  EXPECT_THAT(b_.follower.Reseed(1), FailsSaying(EBUSY, "still applying"));
  ASSERT_OK(b_.follower.Step(/*may_lead=*/false));
  ASSERT_OK(b_.follower.Reseed(1));
  leader_ = a_.Stand();
  ASSERT_OK(Commit(*leader_, 2));
  leader_->Resign();
  EXPECT_THAT(b_.Follow(), FailsWith(EEXIST));
}

TEST_F(FailoverTest, ANewStoreDoesNotSeedAnEmptyEtcdBesideOneWithFiles) {
  EmptyEtcd();
  Peer fresh(etcd_.url(), "a");
  fresh.has_peer_with_files = true;
  EXPECT_THAT(fresh.Follow(), FailsWith(ENODATA));
  EXPECT_EQ(fresh.log.ReadHead().value(), "");
}

TEST_F(FailoverTest, AnEtcdThatHasGoneBackInTimeIsNotFollowed) {
  proto::JournalHead old;
  ASSERT_TRUE(old.ParseFromString(a_.log.ReadHead().value()));
  ASSERT_OK(Commit(*leader_, 1));
  ASSERT_OK(a_.log.Swap(a_.log.ReadHead().value(), old, {}));
  EXPECT_THAT(a_.Follow(), FailsWith(EBADMSG));

  const auto other = b_.TakeOver();
  ASSERT_OK(Commit(*other, 2));
  EXPECT_THAT(a_.Follow(), FailsWith(EBADMSG));
  ASSERT_OK(Commit(*other, 3));
  EXPECT_THAT(a_.Follow(), FailsWith(EBADMSG));
  EXPECT_TRUE(a_.Has(1) && !a_.Has(3));
}

}  // namespace
}  // namespace millrace::metad
