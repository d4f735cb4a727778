// metad on its real database, with the power cut after every write and every flush.
//
// The workload passes each place where metad waits for a flush, as a `Wait`. A second run leaves
// out the flushes of one Wait at a time, which shows that the checks depend on every one.
#include "absl/strings/str_cat.h"
#include "common/local_file.h"
#include "common/power_cut/disk_env.h"
#include "common/power_cut/timeline.h"
#include "metad/admin/backup.h"
#include "metad/targets/redundancy.h"
#include "metad/testing/invariants.h"
#include "metad/testing/promises.h"

namespace millrace::metad {
namespace {

constexpr uint32_t kBlobSize = 1000;
constexpr std::string_view kLostChange = "a durable change is lost";
constexpr std::string_view kLostChunks = "a blob's chunks are gone";

class PowerCutTest : public testing::Test {
 protected:
  using Moment = Timeline<SimulatedDisk::Image, Promises>::Moment;

  struct Omission {
    std::string wait;
    std::string breach;
    Moment moment;
  };

  absl::StatusOr<std::unique_ptr<Database>> OpenDatabase(bool create = false) {
    return Database::Open("/db", {.create = create, .env = env_.get()});
  }

  void Record(const Promises& promises) {
    timeline_.emplace([this] { return disk_.Capture(); }, promises);
    disk_.OnStep([this] { timeline_->Step(); });
  }

  void Promise(uint64_t Promises::* highest, uint64_t value) {
    timeline_->Promise([&](Promises& made) { made.*highest = std::max(made.*highest, value); });
  }

  // `work` ends with an answer that needs a flush. Without that, a cut would show `breach`.
  void Wait(std::string name, std::string_view breach, const std::function<void()>& work) {
    if (omitting_) disk_.Ignore(SimulatedDisk::Flush::kLog);
    work();
    if (!omitting_) return;
    omissions_.push_back({std::move(name), std::string(breach), timeline_->now()});
    disk_.Ignore(std::nullopt);
    disk_.FlushEverything();
  }

  // As a client.

  template <typename... Arguments>
  proto::Response Change(std::string_view request, const Arguments&... arguments) {
    proto::Response response = client_->Do(request, arguments...);
    Promise(&Promises::inode, response.node().attr().inode());
    trees_.push_back(DescribeTree(*client_));
    return response;
  }

  // The answer says that all so far is durable.
  template <typename... Arguments>
  void ChangeDurably(std::string_view request, const Arguments&... arguments) {
    client_->Do(request, arguments...);
    Promise(&Promises::oldest_tree, trees_.size());
    trees_.push_back(DescribeTree(*client_));
  }

  uint64_t Create(std::string_view how) {
    return Change("create { directory: 1 $0 }", how).node().attr().inode();
  }

  void PutChunks(const proto::BlobRecord& blob) {
    timeline_->Promise([&](Promises& made) {
      for (const uint32_t target : blob.targets()) {
        made.chunks[{.target = TargetId(target), .blob = BlobId(blob.id())}] = kBlobSize;
      }
    });
  }

  // Returns the fields of a commit that puts it at the start of the file.
  std::string WriteBlob(uint64_t file) {
    blob_ =
        client_->Do("allocate { layout { copies: 2 stripe_width: 1 chunk_size: 65536 } count: 1 }")
            .allocated(0);
    Promise(&Promises::blob, blob_.id());
    PutChunks(blob_);
    return absl::Substitute("inode: $0 blobs { id: $1 size: $2 } extents { length: $2 blob: $1 }",
                            file, blob_.id(), kBlobSize);
  }

  // As a target.

  template <typename Orders>
  void Obey(uint32_t target, const Orders& orders, uint64_t journal_position) {
    Promise(&Promises::journal_position, journal_position);
    timeline_->Promise([&](Promises& made) {
      for (const proto::DeleteOrder& order : orders) {
        if (order.first_chunk() > 0 || Covers(order.keep(), 0)) continue;
        made.chunks.erase({.target = TargetId(target), .blob = BlobId(order.blob())});
      }
    });
  }

  proto::HeartbeatReply Beat(const proto::Heartbeat& heartbeat) {
    proto::HeartbeatReply reply = metad_->Send(heartbeat);
    Promise(&Promises::target, reply.target());
    Obey(reply.target(), reply.orders(), reply.journal_position());
    return reply;
  }

  void FinishOrders() {
    for (uint32_t target = 1; target <= 3; ++target) {
      proto::Heartbeat heartbeat = TestMetad::HeartbeatOf(target);
      do {
        *heartbeat.mutable_done() = Beat(heartbeat).orders();
      } while (!heartbeat.done().empty());
    }
  }

  // The workload.

  void Format() {
    std::unique_ptr<Database> database = OpenDatabase(/*create=*/true).value();
    trees_ = {"0 snapshots;"};
    Wait("format", "the store is empty", [&] {
      Record({});
      CHECK_OK(Core::Format(database->log(), Clock::Real(),
                            Parse<proto::Layout>("copies: 2 chunk_size: 65536")));
      timeline_->Promise([](Promises& made) { made.formatted = true; });
    });
  }

  void Start(const std::string& boot) {
    Wait("start", "an epoch is reused", [&] {
      metad_.emplace(OpenDatabase().value(), boot);
      Promise(&Promises::epoch, metad_->core().tables().store.header().epoch());
    });
    metad_->Pass(TestMetad::kLease);
    Wait("welcome", "a client id is reused", [&] {
      client_.emplace(*metad_);
      Promise(&Promises::client, client_->id().value());
    });
    client_->credentials.set_checked(true);
    Wait("inode reservation", "an inode id is reused",
         [&] { file_ = Create(absl::StrCat("mode: 0100644 name: '", boot, "'")); });
  }

  void AddTargets() {
    for (uint32_t target = 1; target <= 3; ++target) {
      proto::Heartbeat first = TestMetad::HeartbeatOf(target);
      first.clear_target();
      Wait("new target", "a target id is reused", [&] { Beat(first); });
    }
  }

  void WriteFiles() {
    std::string commit;
    Wait("allocate", "a blob id is reused", [&] { commit = WriteBlob(file_); });
    Wait("commit with sync", kLostChange,
         [&] { ChangeDurably("commit { $0 sync: true }", commit); });
    Wait("sync", kLostChange, [&] {
      Change("commit { inode: $0 append: true extents { length: 3 data: 'abc' } }", file_);
      ChangeDurably("sync {}");
    });

    // A checkpoint that replaces the last, with no fsync.
    const uint64_t old = Create("mode: 0100644 name: 'model'");
    Change("commit { $0 }", WriteBlob(old));
    Change("commit { $0 }", WriteBlob(Create("mode: 0100644 name: 'draft'")));
    Change("rename { from_directory: 1 from_name: 'draft' to_directory: 1 to_name: 'model' }");
    Beat(TestMetad::HeartbeatOf(1));  // It has no orders, so the answer waits for nothing.
    Reclaim();
  }

  void Reclaim() {
    for (int round = 0; round < 2; ++round) {
      client_->Renew();
      metad_->ReclaimAll();
    }
    FinishOrders();
  }

  void DeleteChunks() {
    ChangeDurably("commit { $0 sync: true }", WriteBlob(file_));
    const uint32_t holder = blob_.targets(0);
    const std::string overwrite = WriteBlob(file_);
    Wait("delete orders", kLostChunks, [&] {
      Change("commit { $0 }", overwrite);
      Beat(TestMetad::HeartbeatOf(holder));
    });
    Wait("sweep", kLostChunks, [&] {
      Change("set_attr { inode: $0 size: 0 }", file_);
      const proto::SweepReply reply = metad_->Send(
          Parse<proto::Sweep>("cluster: '$0' target: $1 holdings { blob: $2 generation: 1 }",
                              TestMetad::kCluster, blob_.targets(0), blob_.id()));
      Obey(blob_.targets(0), reply.orphans(), reply.journal_position());
    });
    FinishOrders();
  }

  void PublishTrees() {
    const uint64_t view = client_->Do("open_view { inode: 1 snapshot_name: 's' }").count();
    CHECK(client_->Do("scan_view { view: $0 }", view).tree_page().finished());
    const uint64_t manifest = Create("mode: 0100600 unnamed: true");
    Change("commit { $0 }", WriteBlob(manifest));
    Wait("publish a snapshot", kLostChange, [&] {
      ChangeDurably("publish_snapshot { view: $0 snapshot { manifest: $1 } }", view, manifest);
    });
    Wait("publish a tree", kLostChange, [&] {
      ChangeDurably("publish_tree { tree: $0 directory: 1 name: 'clone' }",
                    Create("mode: 040755 unnamed: true"));
    });
    Wait("delete a snapshot", kLostChange,
         [&] { ChangeDurably("delete_snapshot { directory: 1 name: 's' }"); });
    Reclaim();
  }

  void Administer(std::string_view request) {
    const proto::AdminReply reply = metad_->core().Administer(
        Parse<proto::AdminRequest>("cluster: '$0' $1", TestMetad::kCluster, request));
    CHECK(!reply.has_error()) << reply.error().message();
  }

  // Lets the healer work until it has recorded a move.
  void Plan() {
    for (int step = 0; CountKeys(metad_->view(), Table::kMoves) == 0; ++step) {
      CHECK_LT(step, 100) << "no move was planned";
      CHECK_OK(metad_->core().healer().Step());
    }
  }

  // The cluster's only blob leaves a target that is drained.
  void MoveABlob() {
    Change("remove { directory: 1 name: 'model' }");
    Reclaim();
    ChangeDurably("commit { $0 sync: true }", WriteBlob(file_));
    CHECK_EQ(CountKeys(metad_->view(), Table::kBlobs), 1);
    const uint32_t source = blob_.targets(0);
    const uint32_t worker = 1 + 2 + 3 - source - blob_.targets(1);
    Wait("administer", "a drain is forgotten", [&] {
      Administer(absl::Substitute("change_target { target: $0 action: DRAIN }", source));
      timeline_->Promise([&](Promises& made) { made.draining = source; });
    });

    proto::BlobRecord moved;
    Wait("move order", "a generation is reused", [&] {
      Plan();
      const proto::HeartbeatReply reply = Beat(TestMetad::HeartbeatOf(worker));
      CHECK_EQ(reply.moves_size(), 1);
      moved = reply.moves(0).to();
      timeline_->Promise([&](Promises& made) { made.moves[moved.id()] = moved.generation(); });
      PutChunks(moved);
    });
    Wait("delete orders after a swap", kLostChunks, [&] {
      proto::Heartbeat report = TestMetad::HeartbeatOf(worker);
      *report.add_moved() =
          Parse<proto::MoveResult>("blob: $0 generation: $1", moved.id(), moved.generation());
      Beat(report);
      Beat(TestMetad::HeartbeatOf(source));
    });
    FinishOrders();
  }

  // A target has seen a later metad, and its heartbeat overtakes the flush of `fsck --repair`.
  void Trust() {
    proto::Heartbeat ahead = TestMetad::HeartbeatOf(1);
    ahead.set_journal_position(1'000'000);
    Beat(ahead);
    ChangeDurably("sync {}");
    Wait("trust", "trust is forgotten", [&] {
      CHECK_OK(metad_->core().tables().targets.Edit([](Target& target) {
        target.record.clear_ahead();
        target.record.set_to_trust(true);
        return true;
      }));
      CHECK(Beat(ahead).trust());
      timeline_->Promise([](Promises& made) { made.trusting = 1; });
    });
  }

  void Idle() {
    Wait("background", kLostChange, [&] {
      Create("mode: 0100644 name: 'idle'");
      Store& store = metad_->core().tables().store;
      EXPECT_TRUE(
          Eventually([&] { return store.syncer().durable_position() == store.position(); }));
      Promise(&Promises::oldest_tree, trees_.size() - 1);
    });
  }

  void Stop() {
    Wait("stop", kLostChange, [&] {
      Create(absl::StrCat("mode: 0100644 name: 'last", trees_.size(), "'"));
      before_stop_ = timeline_->now();
      client_.reset();
      metad_.reset();
      Promise(&Promises::oldest_tree, trees_.size() - 1);
    });
    disk_.OnStep(nullptr);
  }

  void Work() {
    Format();
    Start("first");
    AddTargets();
    WriteFiles();
    DeleteChunks();
    PublishTrees();
    MoveABlob();
    Trust();
    Idle();
    Stop();
  }

  std::string Judge(const Moment& moment, uint64_t seed) {
    disk_.Restore(moment.image);
    disk_.LosePower(seed);
    absl::StatusOr<std::unique_ptr<Database>> database = OpenDatabase();
    if (!database.ok()) return database.status().ToString();
    return BrokenPromises(*std::move(database), moment.promises, trees_);
  }

  void ExpectEveryCutToKeepThePromises() {
    const std::vector<Moment> moments = timeline_->moments();
    for (uint64_t i = 0; i < moments.size(); ++i) {
      for (const uint64_t seed : {kWorstCut, i + 1}) {
        ASSERT_EQ(Judge(moments[i], seed), "") << "cut " << i << ", seed " << seed;
      }
    }
  }

  SimulatedDisk disk_;
  const std::unique_ptr<rocksdb::Env> env_ = NewDiskEnv(disk_);
  std::optional<Timeline<SimulatedDisk::Image, Promises>> timeline_;
  std::vector<std::string> trees_;
  Moment before_stop_;
  bool omitting_ = false;
  std::vector<Omission> omissions_;

  std::optional<TestMetad> metad_;
  std::optional<TestClient> client_;
  uint64_t file_ = 0;
  proto::BlobRecord blob_;  // The last that was written.
};

TEST_F(PowerCutTest, EveryCutKeepsEveryPromise) {
  Work();
  ExpectEveryCutToKeepThePromises();
}

TEST_F(PowerCutTest, SoDoesEveryCutOfARecovery) {
  Format();
  Start("first");
  AddTargets();
  WriteFiles();
  Stop();

  disk_.Restore(before_stop_.image);  // Killed, with a batch in the log that was never flushed.
  Record(before_stop_.promises);
  Start("second");
  Stop();
  ExpectEveryCutToKeepThePromises();
}

TEST_F(PowerCutTest, NoticesIfAnyOneWaitIsLeftOut) {
  omitting_ = true;
  Work();
  for (const auto& [wait, breach, moment] : omissions_) {
    EXPECT_THAT(Judge(moment, kWorstCut), testing::HasSubstr(breach)) << wait;
  }
}

// The directory is marked as formatted once a restore returns.
TEST_F(PowerCutTest, ARestoreIsDurableByItsFlushAlone) {
  const ScratchDirectory scratch;
  std::string bytes;
  ASSERT_OK(WriteBackup(TestMetad().view(), {}, [&](const std::string& piece) {
    bytes += piece;
    return absl::OkStatus();
  }));
  ASSERT_OK(ReplaceFile(scratch.path() / "backup", bytes));
  ASSERT_OK_AND_ASSIGN(const BackupFile backup, BackupFile::Open(scratch.path() / "backup"));

  trees_ = {"0 snapshots;"};
  for (const bool flushes : {true, false}) {
    disk_.Restore({});
    std::unique_ptr<Database> database = OpenDatabase(/*create=*/true).value();
    if (!flushes) disk_.Ignore(SimulatedDisk::Flush::kLog);
    ASSERT_OK(backup.Restore(database->log(), /*now=*/0));
    const Moment restored = {.image = disk_.Capture(), .promises = {.formatted = true}};
    database.reset();
    EXPECT_EQ(Judge(restored, kWorstCut), flushes ? "" : "the store is empty");
  }
}

}  // namespace
}  // namespace millrace::metad
