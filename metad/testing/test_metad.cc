#include "metad/testing/test_metad.h"

#include <spdlog/spdlog.h>

#include <future>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "metad/reclaim.h"
#include "metad/testing/invariants.h"

namespace millrace::metad {
namespace {

void Await(absl::FunctionRef<void(Core::Done)> start) {
  const auto done = std::make_shared<std::promise<absl::Status>>();
  start([done](const absl::Status& status) { done->set_value(status); });
  EXPECT_OK(done->get_future().get());
}

}  // namespace

TestMetad::TestMetad(uint32_t name_hash_bits)
    : database_(Database::Open(directory_.path(), {.create = true}).value()),
      journal_(std::make_unique<FaultyJournal>(*database_)) {
  spdlog::set_level(spdlog::level::off);
  proto::Layout layout;
  layout.set_copies(2);
  layout.set_chunk_size(kDefaultChunkSize);
  CHECK_OK(Core::Format(*journal_, clock_, layout, name_hash_bits));
  Open();
  {
    Transaction transaction(core_->tables().store);
    transaction.Read(kRootInode).value()->Change().set_mode(S_IFDIR | 0777);
    CHECK_OK(transaction.Commit());
  }
  for (uint32_t id = 1; id <= 3; ++id) {
    proto::Heartbeat first = HeartbeatOf(id);
    first.clear_target();
    CHECK_EQ(Send(first).target(), id);
  }
}

TestMetad::TestMetad(std::unique_ptr<Database> database, std::string boot)
    : database_(std::move(database)), boot_(std::move(boot)) {
  spdlog::set_level(spdlog::level::off);
  Open();
}

TestMetad::~TestMetad() {
  if (journal_) journal_->HoldSyncs(false);
  if (!damaged_) ExpectConsistent(view());
}

void TestMetad::Open() {
  const CoreOptions options{.cluster = std::string(kCluster),
                            .name = "metad",
                            .lease = kLease,
                            .client_timeout = kClientTimeout,
                            .boot = boot_};
  core_ = Core::Open(options, *database_, journal_ ? *journal_ : database_->log(), clock_).value();
}

void TestMetad::Restart(size_t lost_batches) {
  journal_->FailSyncs(Error(EIO));
  journal_->HoldSyncs(false);
  core_.reset();
  journal_->LoseUnsynced(lost_batches);
  if (lost_batches != 0) boot_ += '+';
  journal_->FailSyncs(absl::OkStatus());
  Open();
}

void TestMetad::Damage(const std::string& key) {
  damaged_ = true;
  CHECK_OK(journal_->Append({{.key = key, .value = "\xff\xff\xff"}}));
}

void TestMetad::Pass(absl::Duration time) {
  while (time > absl::ZeroDuration()) {
    const absl::Duration step = std::min(time, AwakeClock::kLongestStep);
    clock_.Advance(step);
    core_->KeepTime();
    time -= step;
  }
}

void TestMetad::ReclaimAll() {
  while (Reclaim(core_->tables()).value()) {
  }
}

proto::Heartbeat TestMetad::HeartbeatOf(uint32_t id) {
  proto::Heartbeat heartbeat;
  heartbeat.set_min_protocol(kMinProtocol);
  heartbeat.set_max_protocol(kMaxProtocol);
  heartbeat.set_cluster(kCluster);
  heartbeat.set_target(id);
  heartbeat.set_drive(absl::StrCat("drive-", id));
  heartbeat.set_name(absl::StrCat("stored-", id));
  heartbeat.set_host(absl::StrCat("host-", id));
  heartbeat.mutable_address()->set_provider("tcp");
  heartbeat.set_capacity_bytes(kGiB);
  heartbeat.set_journal_position(1);
  return heartbeat;
}

proto::HeartbeatReply TestMetad::Send(const proto::Heartbeat& heartbeat) {
  proto::HeartbeatReply reply;
  Await([&](Core::Done done) { core_->Heartbeat(heartbeat, reply, std::move(done)); });
  return reply;
}

proto::SweepReply TestMetad::Send(const proto::Sweep& sweep) {
  proto::SweepReply reply;
  Await([&](Core::Done done) { core_->FindOrphans(sweep, reply, std::move(done)); });
  return reply;
}

proto::ClusterStatus TestMetad::Status() {
  proto::GetStatus request;
  request.set_cluster(kCluster);
  return core_->Status(request);
}

std::vector<proto::DeleteOrder> TestMetad::TakeOrders(uint32_t target) {
  std::vector<proto::DeleteOrder> all;
  proto::Heartbeat heartbeat = HeartbeatOf(target);
  do {
    *heartbeat.mutable_done() = Send(heartbeat).orders();
    all.insert(all.end(), heartbeat.done().begin(), heartbeat.done().end());
  } while (!heartbeat.done().empty());
  return all;
}

}  // namespace millrace::metad
