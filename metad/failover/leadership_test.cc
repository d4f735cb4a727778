// The races of writing and trimming the shared journal, and of passing a term on.

#include <optional>

#include "metad/failover/failover_fixture.h"

namespace millrace::metad {
namespace {

TEST_F(FailoverTest, BatchesShareAnEntryAndAreAppliedAfterEtcdHasCommittedIt) {
  a_.etcd.on_swap = [&](const TxnRequest& txn) {
    Reply reply = a_.etcd.Pass(txn);
    EXPECT_OK(leader_->Settle());
    EXPECT_FALSE(a_.Has(1));
    return reply;
  };
  ASSERT_OK(leader_->Append({{Key(Table::kXattrs, 1), "one"}}));
  ASSERT_OK(Commit(*leader_, 2));
  ASSERT_OK(b_.Follow());
  EXPECT_TRUE(a_.Has(1) && b_.Has(1) && b_.Has(2));
  EXPECT_EQ(b_.replica->mark().entry(), 1);
}

TEST_F(FailoverTest, ABackupHasAllThatIsCommittedAndNothingElse) {
  ASSERT_OK(leader_->Append({{Key(Table::kXattrs, 1), "one"}}));
  ASSERT_OK(leader_->Sync());
  ASSERT_OK(leader_->Append({{Key(Table::kXattrs, 1), "two"}}));
  std::string value;
  ASSERT_OK(leader_->SettledSnapshot()->Get(Key(Table::kXattrs, 1), value));
  EXPECT_EQ(value, "one");
  ASSERT_OK(leader_->latest().Get(Key(Table::kXattrs, 1), value));
  EXPECT_EQ(value, "two");
}

TEST_F(FailoverTest, AWriteWhoseReplyIsLostTakesEffectOnce) {
  int tries = 0;
  a_.etcd.on_swap = [&](const TxnRequest& txn) -> Reply {
    Reply reply = a_.etcd.Pass(txn);
    if (++tries == 1) return Error(EAGAIN);
    return reply;
  };
  ASSERT_OK(Commit(*leader_, 1));
  ASSERT_OK(Commit(*leader_, 2));
  ASSERT_OK(b_.Follow());
  EXPECT_EQ(b_.replica->mark().entry(), 2);
  EXPECT_TRUE(b_.Has(1) && b_.Has(2));
}

TEST_F(FailoverTest, AWriteThatArrivesAfterItsRepeatDoesNothing) {
  std::optional<TxnRequest> delayed;
  a_.etcd.on_swap = [&](const TxnRequest& txn) -> Reply {
    if (delayed) return a_.etcd.Pass(txn);
    delayed = txn;
    return Error(EAGAIN);
  };
  ASSERT_OK(Commit(*leader_, 1));
  ASSERT_OK(Commit(*leader_, 2));
  EXPECT_FALSE(a_.etcd.Pass(delayed.value_or(TxnRequest()))->succeeded());
  EXPECT_OK(Commit(*leader_, 3));
}

TEST_F(FailoverTest, ALeaderThatGivesUpLearnsLaterThatItsWriteWasCommitted) {
  a_.etcd.on_swap = [&](const TxnRequest& txn) -> Reply {
    RETURN_IF_ERROR(a_.etcd.Pass(txn).status());
    a_.clock.Advance(kTenure);
    return Error(EAGAIN, "no quorum");
  };
  EXPECT_THAT(Commit(*leader_, 1), FailsSaying(EAGAIN, "no quorum"));
  EXPECT_FALSE(a_.Has(1));
  ASSERT_OK(a_.Follow());
  EXPECT_TRUE(a_.Has(1));
}

TEST_F(FailoverTest, ATermEndsBeforeTheNextCanBegin) {
  ASSERT_EQ(b_.Stand(), nullptr);
  const absl::Duration almost = kTenure - absl::Milliseconds(1);
  a_.clock.Advance(almost * 0.95);
  b_.clock.Advance(almost);
  EXPECT_EQ(b_.Stand(), nullptr);
  EXPECT_THAT(leader_->CheckAuthority(), FailsWith(EAGAIN));
  leader_->Renew();
  EXPECT_THAT(leader_->CheckAuthority(), FailsWith(EAGAIN));
  b_.clock.Advance(absl::Milliseconds(1));
  EXPECT_NE(b_.Stand(), nullptr);
}

TEST_F(FailoverTest, ARenewalCountsFromWhenItWasSent) {
  a_.clock.Advance(absl::Seconds(1));
  a_.etcd.on_swap = [&](const TxnRequest& txn) {
    a_.clock.Advance(absl::Seconds(2));
    return a_.etcd.Pass(txn);
  };
  leader_->Renew();
  a_.clock.Advance(absl::Seconds(1));
  EXPECT_OK(leader_->CheckAuthority());
  a_.clock.Advance(absl::Seconds(1));
  EXPECT_THAT(leader_->CheckAuthority(), FailsWith(EAGAIN));
}

TEST_F(FailoverTest, ADeposedLeaderAppendsNothingEvenIfItsClockStoodStill) {
  const auto successor = b_.TakeOver();
  ASSERT_OK(leader_->CheckAuthority());
  EXPECT_THAT(Commit(*leader_, 1), FailsSaying(EAGAIN, "taken over"));
  leader_->Resign();
  ASSERT_OK(Commit(*successor, 2));
  EXPECT_EQ(a_.Stand(), nullptr);
  EXPECT_TRUE(!a_.Has(1) && a_.Has(2));
}

TEST_F(FailoverTest, AStandbyLosesToAWriteThatItHasNotSeen) {
  ASSERT_EQ(b_.Stand(), nullptr);
  b_.clock.Advance(kTenure);
  b_.etcd.on_swap = [&](const TxnRequest& txn) {
    EXPECT_OK(Commit(*leader_, 1));
    return b_.etcd.Pass(txn);
  };
  EXPECT_EQ(b_.Stand(), nullptr);
  EXPECT_TRUE(b_.Has(1));
}

TEST_F(FailoverTest, AfterAResignationTheNextTermBeginsAtOnce) {
  ASSERT_OK(Commit(*leader_, 1));
  leader_->Resign();
  EXPECT_THAT(leader_->CheckAuthority(), FailsWith(EAGAIN));
  EXPECT_NE(b_.Stand(), nullptr);
  EXPECT_TRUE(b_.Has(1));
}

TEST_F(FailoverTest, ALargeBatchGoesInSmallEntriesAndCountsWholeOrNotAtAll) {
  ASSERT_OK(Commit(*leader_, 1, 3 * kMiB));
  EXPECT_LT(a_.etcd.largest, kMiB);
  a_.etcd.on_swap = [&](const TxnRequest& txn) {
    a_.clock.Advance(kTenure);
    return a_.etcd.Pass(txn);
  };
  EXPECT_THAT(Commit(*leader_, 2, 3 * kMiB), FailsWith(EAGAIN));
  const auto successor = b_.TakeOver();
  ASSERT_OK(Commit(*successor, 3));
  ASSERT_OK(a_.Follow());
  for (const Peer* peer : {&a_, &b_}) EXPECT_TRUE(peer->Has(1) && !peer->Has(2) && peer->Has(3));
}

TEST_F(FailoverTest, TrimsOnlyWhatTwoMetadsHaveSynced) {
  ASSERT_OK(Commit(*leader_, 1));
  ASSERT_OK(b_.Follow());
  ASSERT_OK(Commit(*leader_, 2));
  a_.Publish();
  ASSERT_OK(leader_->Trim());
  EXPECT_EQ(a_.log.ReadEntries(0, 9)->size(), 2);
  b_.Publish();
  ASSERT_OK(leader_->Trim());
  EXPECT_EQ(a_.log.ReadEntries(0, 9)->size(), 0);
  EXPECT_EQ(a_.log.ReadEntries(1, 9)->size(), 1);
}

TEST_F(FailoverTest, AStandbyThatIsCatchingUpIsWaitedForLonger) {
  proto::JournalMember fetching;
  *fetching.mutable_mark() = a_.replica->mark();
  ASSERT_OK(c_.log.WriteMember("c", fetching));
  ASSERT_OK(Commit(*leader_, 1, 2 * kKiB));
  a_.Publish();
  ASSERT_OK(leader_->Trim(/*limit=*/kKiB));
  EXPECT_EQ(a_.log.ReadEntries(0, 9)->size(), 1);
}

}  // namespace
}  // namespace millrace::metad
