// The races of the shared journal, on a real etcd. Each metad has a clock that only the test moves,
// and a line to etcd on which the test can lose or delay what it likes.

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <future>

#include "absl/strings/str_cat.h"
#include "metad/failover/follower.h"
#include "metad/testing/test_client.h"

namespace millrace::metad {
namespace {

using etcdserverpb::TxnRequest;
using Reply = absl::StatusOr<etcdserverpb::TxnResponse>;

class EtcdProcess {
 public:
  EtcdProcess() {
    const char* const name = std::getenv("ETCD");
    CHECK(name != nullptr);
    const std::string program = std::filesystem::absolute(name);
    pid_ = fork();
    if (pid_ != 0) return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (chdir(home_.path().c_str()) != 0) _exit(1);
    execl(program.c_str(), "etcd", "--logger=zap", "--log-level=error", "--heartbeat-interval=10",
          "--election-timeout=100", "--listen-client-urls=unix://c:0",
          "--advertise-client-urls=unix://c:0", "--listen-peer-urls=unix://p:0",
          "--initial-advertise-peer-urls=unix://p:0", "--initial-cluster=default=unix://p:0",
          nullptr);
    _exit(1);
  }
  EtcdProcess(const EtcdProcess&) = delete;
  EtcdProcess& operator=(const EtcdProcess&) = delete;
  ~EtcdProcess() {
    kill(pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
  }

  // The directory's own path may be too long for a socket.
  std::string url() const { return absl::StrCat("unix:/proc/", pid_, "/cwd/c:0"); }

 private:
  ScratchDirectory home_;
  pid_t pid_ = 0;
};

class TappedEtcd final : public Etcd {
 public:
  explicit TappedEtcd(const std::string& url) : real_(Etcd::Open({.urls = {url}}).value()) {}

  // On a busy machine etcd may be slow, which is not what is being tested.
  Reply Pass(const TxnRequest& txn) {
    Reply reply;
    CHECK(Eventually([&] { return (reply = real_->Txn(txn)).ok(); })) << reply.status();
    return reply;
  }

  Reply Txn(const TxnRequest& txn) override {
    largest = std::max(largest, txn.ByteSizeLong());
    return on_swap && !txn.compare().empty() ? on_swap(txn) : Pass(txn);
  }
  absl::Status Compact(int64_t revision) override { return real_->Compact(revision); }

  std::function<Reply(const TxnRequest&)> on_swap;
  size_t largest = 0;

 private:
  const std::unique_ptr<Etcd> real_;
};

std::unique_ptr<Replica> NewReplica(const std::filesystem::path& path, bool with_root) {
  if (with_root) {
    proto::Layout layout;
    layout.set_copies(1);
    layout.set_chunk_size(kDefaultChunkSize);
    const auto database = Database::Open(path, {.create = true}).value();
    CHECK_OK(Core::Format(database->log(), Clock::Real(), layout));
  }
  return Replica::Open(path, {.create = true}).value();
}

struct Peer {
  Peer(const std::string& url, std::string own_name) : name(std::move(own_name)), etcd(url) {}

  // Takes steps until there is nothing more to read.
  absl::StatusOr<Follower::Progress> Follow() {
    while (true) {
      ASSIGN_OR_RETURN(Follower::Progress progress, follower.Step());
      if (!progress.is_behind) return progress;
    }
  }

  // Null if it is not elected.
  std::unique_ptr<Leadership> Stand() {
    const std::optional<Mandate> mandate = Follow().value().mandate;
    return mandate ? std::make_unique<Leadership>(log, *replica, clock, *mandate) : nullptr;
  }

  std::unique_ptr<Leadership> TakeOver() {
    CHECK(Stand() == nullptr);
    clock.Advance(kTenure);
    return Stand();
  }

  void CopyFrom(Peer& other) const {
    const std::filesystem::path path = home.path() / "checkpoint";
    std::ofstream file(path);
    CHECK_OK(WriteBackup(other.replica->database().latest(), {}, [&](const std::string& bytes) {
      file << bytes << std::flush;
      return absl::OkStatus();
    }));
    CHECK_OK(replica->Install(BackupFile::Open(path).value()));
  }

  void Publish() {
    proto::JournalMember member;
    *member.mutable_mark() = replica->mark();
    member.set_has_synced(true);
    CHECK_OK(log.WriteMember(name, member));
  }

  bool Has(uint64_t number) const {
    std::string value;
    return replica->database().latest().Get(Key(Table::kXattrs, number), value).value();
  }

  const std::string name;
  ScratchDirectory home;
  ManualClock clock;
  TappedEtcd etcd;
  SharedLog log{etcd, "test"};
  std::unique_ptr<Replica> replica = NewReplica(home.path() / "db", /*with_root=*/name == "a");
  bool has_peer_with_files = false;
  Follower follower{log, *replica, clock, name, [this] { return has_peer_with_files; }};
};

absl::Status Commit(Leadership& leader, uint64_t number, size_t size = 1) {
  RETURN_IF_ERROR(leader.Append({{Key(Table::kXattrs, number), Noise(number, size)}}));
  RETURN_IF_ERROR(leader.Sync());
  return leader.Settle();
}

// `a_` leads, `b_` has a checkpoint, and `c_` is empty.
class FailoverTest : public testing::Test {
 protected:
  void SetUp() override {
    leader_ = a_.Stand();
    ASSERT_NE(leader_, nullptr);
    b_.CopyFrom(a_);
  }

  void EmptyEtcd() {
    TxnRequest txn;
    txn.add_success()->mutable_erase()->set_key("/");
    txn.mutable_success(0)->mutable_erase()->set_end("0");
    ASSERT_OK(c_.etcd.Pass(txn));
  }

  EtcdProcess etcd_;
  Peer a_{etcd_.url(), "a"};
  Peer b_{etcd_.url(), "b"};
  Peer c_{etcd_.url(), "c"};
  std::unique_ptr<Leadership> leader_;
};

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

TEST_F(FailoverTest, AStandbyThatIsCatchingUpIsWaitedForLonger) {
  proto::JournalMember fetching;
  *fetching.mutable_mark() = a_.replica->mark();
  ASSERT_OK(c_.log.WriteMember("c", fetching));
  ASSERT_OK(Commit(*leader_, 1, 2 * kKiB));
  a_.Publish();
  ASSERT_OK(leader_->Trim(/*limit=*/kKiB));
  EXPECT_EQ(a_.log.ReadEntries(0, 9)->size(), 1);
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

TEST_F(FailoverTest, NoClientHearsOfAChangeBeforeEtcdHasIt) {
  TestMetad metad(std::move(leader_), "etcd");
  TestClient writer(metad);
  TestClient reader(metad);
  writer.MakeFile(1, "first");  // This one waits for a range of ids.
  std::promise<void> release;
  a_.etcd.on_swap = [&, released = release.get_future().share()](const TxnRequest& txn) {
    released.wait();
    return a_.etcd.Pass(txn);
  };
  const uint64_t create = writer.Start(Parse("create { directory: 1 name: 'f' mode: 0100644 }"));
  const uint64_t lookup = reader.Start(Parse("lookup { directory: 1 name: 'f' }"));
  EXPECT_FALSE(writer.IsAnswered(create));
  EXPECT_FALSE(reader.IsAnswered(lookup));
  release.set_value();
  EXPECT_EQ(reader.Await(lookup).node().attr().inode(), writer.Await(create).node().attr().inode());
}

TEST_F(FailoverTest, ALeaderWhoseTermIsOverAnswersAndRenewsNothing) {
  TestMetad metad(std::move(leader_), "etcd");
  TestClient reader(metad);
  TestClient renewer(metad);
  a_.clock.Advance(kTenure);
  const int messages = reader.messages + renewer.messages;
  reader.Start(Parse("get_attr { inode: 1 }"));
  renewer.Send(Parse<proto::ClientMessage>("renew {}"));
  EXPECT_TRUE(reader.IsClosed() && renewer.IsClosed());
  EXPECT_EQ(reader.messages + renewer.messages, messages);
}

TEST_F(FailoverTest, ANewLeaderChangesNothingWhileAnEarlierClientMayTrustItsCache) {
  TestMetad first(std::move(leader_), "etcd");
  const TestClient silent(first);
  TestMetad second(b_.TakeOver(), "etcd");
  TestClient writer(second);
  const uint64_t create = writer.Start(Parse("create { directory: 1 name: 'f' mode: 0100644 }"));
  second.Pass(TestMetad::kLease - absl::Milliseconds(1));
  ASSERT_OK(second.core().tables().store.syncer().SyncNow());
  EXPECT_EQ(second.Status().inodes(), 1);
  second.Pass(absl::Seconds(1));
  EXPECT_FALSE(writer.Await(create).has_error());
}

}  // namespace
}  // namespace millrace::metad
