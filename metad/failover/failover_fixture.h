// For tests only: three metads on a real etcd. Each has a clock that only the test moves, and a
// line to etcd on which the test can lose or delay what it likes.
#pragma once

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>

#include "absl/strings/str_cat.h"
#include "metad/failover/follower.h"
#include "metad/testing/test_client.h"

namespace millrace::metad {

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

inline std::unique_ptr<Replica> NewReplica(const std::filesystem::path& path, bool with_root) {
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
    return replica->database().latest().Has(Key(Table::kXattrs, number)).value();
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

inline absl::Status Commit(Leadership& leader, uint64_t number, size_t size = 1) {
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

}  // namespace millrace::metad
