
#include "metad/testing/invariants.h"
#include "metad/testing/test_client.h"

namespace millrace::metad {
namespace {

using testing::HasSubstr;
using testing::IsEmpty;

class SessionTest : public testing::Test {
 protected:
  proto::Request Append(uint64_t sequence, bool sync = false) const {
    return Parse(
        "sequence: $0 want_leases: true commit { inode: $1 append: true sync: $2 "
        "extents { length: 1 data: 'x' } }",
        sequence, file_, sync);
  }
  uint64_t Size() {
    proto::InodeRecord record;
    EXPECT_OK(LoadInode(metad_.view(), InodeId(file_), record));
    return record.attr().size();
  }
  // A client whose lease holds up every change to the file.
  std::unique_ptr<TestClient> Obstacle() {
    auto other = std::make_unique<TestClient>(metad_);
    other->Do("want_leases: true get_attr { inode: $0 }", file_);
    return other;
  }

  TestMetad metad_;
  TestClient client_{metad_};
  const uint64_t file_ = client_.MakeFile(1, "f");
};

TEST_F(SessionTest, ABadOpeningGetsAClearError) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"requests { sequence: 1 sync {} }", "begins with a Hello"},
      {"hello { min_protocol: 2 max_protocol: 2 cluster: 'other' }", "another cluster"},
      {"hello { min_protocol: 1 max_protocol: 1 cluster: 'test' }", "upgrade"},
      {"hello { min_protocol: 8 max_protocol: 9 cluster: 'test' }", "upgrade"},
      {"hello { min_protocol: 2 max_protocol: 2 cluster: 'test' client: 99 }", "has ended"}};
  for (const auto& [message, words] : cases) {
    client_.OpenStream();
    client_.Send(Parse<proto::ClientMessage>(message));
    EXPECT_TRUE(client_.IsClosed());
    EXPECT_THAT(client_.error.message(), HasSubstr(words));
  }
  ASSERT_EQ(client_.Reconnect(), 0);
  EXPECT_EQ(client_.Try(""), ENOSYS);
}

TEST_F(SessionTest, ARetryTakesEffectOnceAndGrantsNoLeaseEvenAfterARestart) {
  EXPECT_THAT(client_.Call(Append(100)).leases(), testing::ElementsAre(1));
  for (const bool restart : {false, true}) {
    if (restart) metad_.Restart();
    ASSERT_EQ(client_.Reconnect(), 0);
    const proto::Response again = client_.Call(Append(100));
    EXPECT_TRUE(again.changed());
    EXPECT_EQ(again.node().attr().size(), 1U);
    EXPECT_THAT(again.leases(), IsEmpty());
  }
  EXPECT_EQ(Size(), 1U);
}

TEST_F(SessionTest, ARetryWhileTheFirstAttemptWaitsTakesEffectOnce) {
  const auto obstacle = Obstacle();
  client_.Start(Append(100));
  ASSERT_EQ(client_.Reconnect(), 0);
  client_.Start(Append(100));
  client_.Start(Append(100));
  obstacle->AnswerRecalls();
  EXPECT_EQ(client_.Await(100).node().attr().size(), 1U);
  EXPECT_EQ(client_.Await(100).node().attr().size(), 1U);
  EXPECT_EQ(Size(), 1U);
}

TEST_F(SessionTest, AWaitingCallNeverCommitsOnceItsStreamIsReplacedOrItIsGivenUp) {
  const auto obstacle = Obstacle();
  client_.Start(Append(100));
  ASSERT_EQ(client_.Reconnect(), 0);
  client_.Start(Append(99));
  client_.Send(Parse<proto::ClientMessage>("lowest_unanswered: 100"));
  obstacle->AnswerRecalls();
  EXPECT_EQ(client_.Await(99).error().code(), ECANCELED);
  EXPECT_EQ(Size(), 0U);
}

TEST_F(SessionTest, ACallOfAnEndedRegistrationNeverCommits) {
  const auto obstacle = Obstacle();
  client_.Start(Append(100));
  client_.Send(Parse<proto::ClientMessage>("goodbye: true"));
  EXPECT_TRUE(client_.IsClosed());
  obstacle->AnswerRecalls();
  EXPECT_EQ(Size(), 0U);
  EXPECT_EQ(CountKeys(metad_.view(), Table::kOutcomes), 0U);
  EXPECT_EQ(client_.Reconnect(), EIDRM);
}

TEST_F(SessionTest, SilenceEndsARegistrationUnlessMetadWasFrozen) {
  metad_.clock().Advance(absl::Hours(1));
  metad_.Pass(absl::Seconds(1));
  EXPECT_FALSE(client_.IsClosed());
  EXPECT_EQ(metad_.Status().health(), proto::ClusterStatus::OK);
  metad_.Pass(TestMetad::kClientTimeout);
  EXPECT_TRUE(client_.IsClosed());
  EXPECT_EQ(client_.error.code(), EIDRM);
}

TEST_F(SessionTest, OutcomesDoNotPileUp) {
  for (uint64_t sequence = 100; sequence < 200; ++sequence) {
    client_.Send(Parse<proto::ClientMessage>("lowest_unanswered: $0", sequence));
    client_.Call(Append(sequence));
  }
  EXPECT_EQ(CountKeys(metad_.view(), Table::kOutcomes), 1U);
}

TEST_F(SessionTest, CallsThatWaitForASyncShareItAndHoldNoOtherUp) {
  metad_.journal().HoldSyncs(true);
  const int syncs = metad_.journal().syncs();
  for (uint64_t sequence = 100; sequence < 150; ++sequence) client_.Start(Append(sequence, true));
  EXPECT_EQ(client_.Stat(file_).size(), 50U);
  EXPECT_THAT(client_.responses, IsEmpty());
  metad_.journal().HoldSyncs(false);
  EXPECT_FALSE(client_.Await(149).has_error());
  client_.Do("sync {}");
  EXPECT_LE(metad_.journal().syncs() - syncs, 2);
}

TEST_F(SessionTest, ChangesBecomeDurableUnasked) {
  client_.Call(Append(100));
  Store& store = metad_.core().tables().store;
  ASSERT_TRUE(Eventually([&] { return store.syncer().durable_position() == store.position(); }));
  metad_.CutPower();
  EXPECT_EQ(Size(), 1U);
}

TEST_F(SessionTest, APowerCutLosesNothingSyncedAndNoIdIsUsedAgain) {
  client_.Call(Append(100, /*sync=*/true));
  const ClientId other = TestClient(metad_).id();
  const uint64_t blob = client_.Allocate().id();
  metad_.journal().HoldSyncs(true);
  const uint64_t lost = client_.MakeFile(1, "lost");
  const uint64_t tick = client_.Renew().tick();
  metad_.CutPower();
  metad_.clock().Advance(TestMetad::kLease);
  metad_.core().KeepTime();
  ASSERT_EQ(client_.Reconnect(), 0);
  EXPECT_EQ(Size(), 1U);
  EXPECT_GT(client_.MakeFile(1, "lost"), lost);
  EXPECT_GT(client_.Allocate().id(), blob);
  EXPECT_GT(client_.Renew().tick(), tick);
  EXPECT_GT(TestClient(metad_).id(), other);
}

TEST_F(SessionTest, VersionsThatAPowerCutLostAreNeverUsedAgain) {
  client_.Call(Append(100, /*sync=*/true));
  metad_.journal().HoldSyncs(true);
  const proto::Attr lost = client_.Call(Append(101)).node().attr();
  metad_.CutPower();
  ASSERT_EQ(client_.Reconnect(), 0);

  const proto::Attr kept = client_.Stat(file_);
  EXPECT_EQ(kept.size(), lost.size() - 1);
  EXPECT_GT(kept.version(), lost.version());
  EXPECT_GT(kept.data_version(), lost.data_version());
  proto::Request compaction = Append(102);
  compaction.mutable_commit()->set_append(false);
  compaction.mutable_commit()->set_rewrite_of(lost.data_version());
  EXPECT_EQ(client_.Call(compaction).error().code(), ESTALE);
}

TEST_F(SessionTest, AFullDriveFailsChangesWholeUntilThereIsRoom) {
  metad_.journal().FailAppends(Error(ENOSPC, "no room"));
  EXPECT_EQ(client_.Call(Append(100)).error().code(), ENOSPC);
  EXPECT_EQ(client_.Stat(file_).size(), 0U);
  EXPECT_THAT(metad_.Status().problems(), testing::ElementsAre(HasSubstr("no room")));
  metad_.journal().FailAppends(absl::OkStatus());
  EXPECT_EQ(client_.Call(Append(100)).node().attr().size(), 1U);
  EXPECT_THAT(metad_.Status().problems(), IsEmpty());
}

TEST_F(SessionTest, AFailedSyncIsNeverTakenForSuccessNorForNoChange) {
  metad_.journal().FailSyncs(Error(EIO));
  client_.Call(Append(99));
  EXPECT_EQ(client_.Try("sync {}"), EIO);
  EXPECT_EQ(client_.Call(Append(100, /*sync=*/true)).error().code(), ECONNRESET);
  metad_.journal().FailSyncs(absl::OkStatus());
  ASSERT_EQ(client_.Reconnect(), 0);
  EXPECT_EQ(client_.Call(Append(100, /*sync=*/true)).node().attr().size(), 2U);
}

TEST_F(SessionTest, DamagedRecordsGiveEio) {
  const uint64_t other = client_.MakeFile(1, "other");
  client_.Call(Append(100));
  metad_.Damage(Key(Table::kExtents, file_, 0U));
  metad_.Damage(Key(Table::kInodes, other));
  metad_.Restart();
  ASSERT_EQ(client_.Reconnect(), 0);
  EXPECT_EQ(client_.Try("get_extents { inode: $0 }", file_), EIO);
  EXPECT_EQ(client_.Try("lookup { directory: 1 name: 'other' }"), EIO);
  EXPECT_FALSE(client_.Do("lookup { directory: 1 name: 'f' }").node().has_extents());
  EXPECT_EQ(client_.Do("list { directory: 1 with_extents: true }").listing().entries_size(), 2);
}

TEST_F(SessionTest, ResponsesShareMessagesOfBoundedSizeAndWaitForASlowReader) {
  client_.Do("set_xattr { inode: 1 name: 'user.big' value: '$0' }",
             std::string(kMaxXattrValue, 'v'));
  proto::ClientMessage message;
  for (int i = 0; i < 500; ++i) {
    *message.add_requests() =
        Parse("sequence: $0 get_xattr { inode: 1 name: 'user.big' }", 100 + i);
  }
  *message.add_requests() = Append(1000);
  client_.Send(message);
  EXPECT_EQ(Size(), 0U);
  EXPECT_FALSE(client_.Await(1000).has_error());
  EXPECT_EQ(client_.responses.size(), 500U);
  EXPECT_LT(client_.messages, 100);
  EXPECT_LT(client_.largest_message, kMaxMessageBytes / 4);
}

TEST_F(SessionTest, AClientCannotLeaveCallsWaitingWithoutBound) {
  const auto obstacle = Obstacle();
  for (uint64_t sequence = 100; !client_.IsClosed(); ++sequence) {
    ASSERT_LT(sequence, 10 * kMaxCallsInFlight);
    client_.Start(Append(sequence));
  }
}

}  // namespace
}  // namespace millrace::metad
