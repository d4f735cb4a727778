#include "metad/server.h"

#include <spdlog/spdlog.h>

#include <functional>
#include <mutex>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/clock.h"
#include "common/cluster_config.h"
#include "common/data_directory.h"
#include "common/error.h"
#include "common/limits.h"
#include "common/local_file.h"
#include "common/text.h"
#include "metad/admin/backup.h"
#include "metad/core.h"
#include "metad/failover/contender.h"
#include "metad/failover/etcd_watch.h"
#include "metad/metrics.h"
#include "metad/net/service.h"
#include "metad/running_core.h"
#include "metad/targets/health.h"
#include "metad/targets/layout.h"

namespace millrace::metad {
namespace {

constexpr std::string_view kDatabaseName = "db";

proto::Layout RootLayout(const ServerOptions& options) {
  proto::Layout layout;
  layout.set_data_shards(options.erasure.data_shards);
  layout.set_copies(layout.data_shards() != 0 ? options.erasure.parity_shards + 1 : options.copies);
  layout.set_chunk_size(kDefaultChunkSize);
  return layout;
}

absl::Status CheckOptions(const ServerOptions& options) {
  if (options.lease < absl::Milliseconds(10) || options.lease > absl::Hours(1)) {
    return Error(EINVAL, "the lease period must be from 0.01 to 3600 seconds");
  }
  if (options.client_timeout < absl::Milliseconds(10)) {
    return Error(EINVAL, "the client time-out must be at least 0.01 seconds");
  }
  if (options.standby && !options.group) {
    return Error(EINVAL, "a standby needs a cluster's file that names etcd");
  }
  return CheckLayout(RootLayout(options));
}

std::string KeyDigest(const ServerOptions& options) {
  return options.key ? options.key->SecretFor("recognition") : "";
}

// Manifests keep grants, so under another key, or none, snapshots could not be read.
absl::Status CheckSameKey(const View& view, const ServerOptions& options) {
  std::string digest;
  RETURN_IF_ERROR(view.Get(Key(Table::kSingles, Single::kKeyDigest), digest).status());
  if (digest == KeyDigest(options)) return absl::OkStatus();
  return Error(EINVAL, Quote(options.dir.native()) +
                           (digest.empty() ? " is an insecure cluster's, and cannot be given a key"
                                           : " was formatted with a key, and needs that same one"));
}

absl::StatusOr<DataDirectory> OpenDirectory(const ServerOptions& options) {
  DataDirectory::Options directory{
      .path = options.dir, .role = "metad", .format = kFormat, .cluster = options.cluster};
  if (options.format) {
    directory.initialize = [&]() -> absl::Status {
      ASSIGN_OR_RETURN(const auto database,
                       Database::Open(options.dir / kDatabaseName, {.create = true}));
      RETURN_IF_ERROR(
          database->log().Append({{Key(Table::kSingles, Single::kKeyDigest), KeyDigest(options)}}));
      if (options.standby) return database->log().Sync();
      return Core::Format(database->log(), Clock::Real(), RootLayout(options), kMaxNameHashBits,
                          options.owned_by_root);
    };
  }
  return DataDirectory::Open(directory);
}

// Without etcd it would serve files that are out of date, and go its own way unnoticed.
absl::Status CheckCanStandAlone(const Replica& replica, const ServerOptions& options) {
  if (replica.is_formatted() && replica.mark().history() == 0) return absl::OkStatus();
  return Error(EINVAL, Quote(options.dir.native()) +
                           " is one of several metads' directories, but the cluster's file names "
                           "no etcd. The way back to one metad is a backup and a restore");
}

class RunningServer final : public Server {
 public:
  explicit RunningServer(ServerOptions options) : options_(std::move(options)) {}

  ~RunningServer() override {
    if (contender_) contender_->Stop();
  }

  absl::Status Open() {
    RETURN_IF_ERROR(CheckOptions(options_));
    // These come first, so that nothing is formatted if they fail.
    ASSIGN_OR_RETURN(service_, Service::Listen(options_.listen));
    if (options_.group) {
      ASSIGN_OR_RETURN(etcd_, Etcd::Open(options_.group->etcd));
      ASSIGN_OR_RETURN(etcd_watch_, EtcdWatch::Start(options_.group->etcd));
    }
    ASSIGN_OR_RETURN(directory_, OpenDirectory(options_));
    ASSIGN_OR_RETURN(replica_, Replica::Open(options_.dir / kDatabaseName,
                                             {.cache_bytes = options_.cache_bytes}));
    RETURN_IF_ERROR(CheckSameKey(replica_->database().latest(), options_));
    if (options_.group) return JoinGroup(*options_.group);
    RETURN_IF_ERROR(CheckCanStandAlone(*replica_, options_));
    return Lead(replica_->database(),
                ReadSmallFile("/proc/sys/kernel/random/boot_id").value_or(NewRandomId()));
  }

  HostPort address() const override {
    return {.host = options_.listen.host, .port = service_->port()};
  }
  std::string cluster() const override { return directory_.cluster(); }

  void Collect(monitoring::Page& page) override {
    const std::scoped_lock lock(core_mutex_);
    page.AddGauge("metad_leader", "Whether this metad serves clients.", Leads());
    page.AddGauge("metad_group_size", "How many metads the cluster's file names.",
                  options_.group ? options_.group->metads.size() : 1);
    page.AddGauge("metad_journal_lag_batches", "How far this standby is behind the journal.",
                  contender_ && !Leads() ? contender_->LagInBatches() : 0);
    if (const auto space = MeasureDrive()) {
      page.AddGauge("metad_drive_free_bytes", "The room left on its drive.", space->available);
      page.AddGauge("metad_drive_capacity_bytes", "The size of its drive.", space->capacity);
    }
    if (Leads()) CollectMetrics(core_->core(), page);
  }

  // A standby is ready when it could take over.
  absl::Status CheckReady() override {
    const std::scoped_lock lock(core_mutex_);
    if (Leads()) return core_->core().tables().store.failure();
    return CheckCouldTakeOver();
  }

  std::optional<std::vector<HostPort>> Discover() override {
    const std::scoped_lock lock(core_mutex_);
    std::vector<HostPort> endpoints;
    // A standby takes back what it listed when it led.
    if (!Leads()) return CheckCouldTakeOver().ok() ? std::optional(endpoints) : std::nullopt;
    for (const Target& target : core_->core().tables().targets.All()) {
      if (target.up && !target.heard && !target.is_removed()) return std::nullopt;
      const absl::StatusOr<HostPort> endpoint = HostPort::Parse(target.metrics);
      if (endpoint.ok() && !target.is_removed()) endpoints.push_back(*endpoint);
    }
    return endpoints;
  }

 private:
  // Needs core_mutex_.
  bool Leads() { return core_ && core_->core().tables().store.journal().CheckAuthority().ok(); }

  absl::Status CheckCouldTakeOver() const {
    proto::MetadState state;
    if (contender_) contender_->Describe(state);
    return state.trouble().empty() ? absl::OkStatus() : Error(EAGAIN, state.trouble());
  }

  std::optional<std::filesystem::space_info> MeasureDrive() const {
    std::error_code error;
    const std::filesystem::space_info space = std::filesystem::space(options_.dir, error);
    return error ? std::nullopt : std::optional(space);
  }

  void CompleteStatus(proto::ClusterStatus& status) const {
    status.set_metad_metrics(options_.metrics);
    if (const auto space = MeasureDrive()) AssessOwnDrive(*space, status);
    if (etcd_watch_) AssessEtcd(etcd_watch_->FailedUrls(), status);
  }

  absl::Status JoinGroup(const ClusterConfig& group) {
    const auto begin = [this](Database& database, uint64_t history) {
      return Lead(database, absl::StrCat("etcd:", history));
    };
    Contender& contender = contender_.emplace(Contender::Options{.name = options_.name,
                                                                 .cluster = group,
                                                                 .dir = options_.dir,
                                                                 .begin = begin,
                                                                 .end = [this] { StandBy(); }},
                                              *etcd_, *replica_);
    RETURN_IF_ERROR(Serve(nullptr));
    contender.Start();
    return absl::OkStatus();
  }

  absl::Status Serve(Core* core) {
    return service_->Serve({.cluster = directory_.cluster(),
                            .name = options_.name,
                            .metrics = options_.metrics,
                            .key = options_.key,
                            .seat = contender_ ? &*contender_ : nullptr,
                            .core = core});
  }

  absl::Status Lead(Database& database, std::string boot) {
    CoreOptions wanted{.cluster = directory_.cluster(),
                       .name = options_.name,
                       .lease = options_.lease,
                       .client_timeout = options_.client_timeout,
                       .boot = std::move(boot),
                       .repair_delay = options_.repair_delay,
                       .key = options_.key,
                       .complete_status = std::bind_front(&RunningServer::CompleteStatus, this)};
    if (options_.group && options_.group->metads.size() > 1) wanted.metads = options_.group->metads;
    ASSIGN_OR_RETURN(std::unique_ptr<Core> core,
                     Core::Open(std::move(wanted), database, database.log(), Clock::Real()));
    Core* const serving = core.get();
    {
      const std::scoped_lock lock(core_mutex_);
      core_ = std::make_unique<RunningCore>(std::move(core));
    }
    return Serve(serving);
  }

  void StandBy() {
    if (const absl::Status served = Serve(nullptr); !served.ok()) {
      spdlog::error("cannot answer as a standby: {}", served.message());
    }
    std::unique_lock lock(core_mutex_);
    const std::unique_ptr<RunningCore> ended = std::move(core_);
    lock.unlock();
  }

  // Each of these uses those above it.
  const ServerOptions options_;
  DataDirectory directory_;
  std::unique_ptr<Replica> replica_;
  std::unique_ptr<Etcd> etcd_;
  std::unique_ptr<EtcdWatch> etcd_watch_;
  std::optional<Contender> contender_;
  std::mutex core_mutex_;
  std::unique_ptr<RunningCore> core_;  // Guarded by core_mutex_.
  std::unique_ptr<Service> service_;
};

}  // namespace

absl::Status RestoreBackup(const std::filesystem::path& backup, const ServerOptions& options) {
  ASSIGN_OR_RETURN(const BackupFile file, BackupFile::Open(backup));
  const std::string name = Quote(backup.native());
  RETURN_IF_ERROR(file.CheckFormat());
  if (!options.cluster.empty() && options.cluster != file.head().cluster()) {
    return Error(EINVAL, name + " is of another cluster, " + Quote(file.head().cluster()));
  }
  bool restored = false;
  const auto restore = [&]() -> absl::Status {
    restored = true;
    ASSIGN_OR_RETURN(const auto database,
                     Database::Open(options.dir / kDatabaseName, {.create = true}));
    return file.Restore(database->log(), Clock::Real().WallNanos());
  };
  RETURN_IF_ERROR(DataDirectory::Open({.path = options.dir,
                                       .role = "metad",
                                       .format = kFormat,
                                       .cluster = file.head().cluster(),
                                       .initialize = restore})
                      .status());
  if (restored) return absl::OkStatus();
  return Error(
      EEXIST,
      Quote(options.dir.native()) +
          " holds metadata already, which a restore never replaces: move it out of the way");
}

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const ServerOptions& options) {
  auto server = std::make_unique<RunningServer>(options);
  RETURN_IF_ERROR(server->Open());
  return server;
}

}  // namespace millrace::metad
