#include "metad/server.h"

#include <spdlog/spdlog.h>

#include <condition_variable>
#include <functional>
#include <mutex>
#include <stop_token>
#include <string_view>
#include <thread>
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
#include "metad/net/service.h"
#include "metad/reclaim.h"
#include "metad/targets/layout.h"

namespace millrace::metad {
namespace {

constexpr std::string_view kDatabaseName = "db";
constexpr absl::Duration kReclaimPeriod = absl::Milliseconds(200);
constexpr absl::Duration kHealingRetry = absl::Seconds(10);
constexpr absl::Duration kComplaintPeriod = absl::Minutes(1);

// A thread that calls `step` again and again, each time after the pause that it returned.
std::jthread Repeat(std::function<absl::Duration()> step) {
  return std::jthread([step = std::move(step)](const std::stop_token& stop) {
    std::mutex mutex;
    std::condition_variable_any stopped;
    while (!stop.stop_requested()) {
      const auto pause = absl::ToChronoNanoseconds(step());
      std::unique_lock lock(mutex);
      stopped.wait_for(lock, stop, pause, [] { return false; });
    }
  });
}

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
      return Core::Format(database->log(), Clock::Real(), RootLayout(options), kMaxNameHashBits,
                          options.owned_by_root);
    };
  }
  return DataDirectory::Open(directory);
}

class RunningServer final : public Server {
 public:
  absl::Status Open(const ServerOptions& options) {
    RETURN_IF_ERROR(CheckOptions(options));
    // The port comes first, so that nothing is formatted if it is in use.
    ASSIGN_OR_RETURN(service_, Service::Listen(options.listen));
    address_ = {.host = options.listen.host, .port = service_->port()};
    ASSIGN_OR_RETURN(directory_, OpenDirectory(options));
    ASSIGN_OR_RETURN(database_, Database::Open(options.dir / kDatabaseName,
                                               {.cache_bytes = options.cache_bytes}));
    RETURN_IF_ERROR(CheckSameKey(database_->latest(), options));
    const CoreOptions core{
        .cluster = directory_.cluster(),
        .name = options.name,
        .lease = options.lease,
        .client_timeout = options.client_timeout,
        .boot = ReadSmallFile("/proc/sys/kernel/random/boot_id").value_or(NewRandomId()),
        .repair_delay = options.repair_delay,
        .key = options.key};
    ASSIGN_OR_RETURN(core_, Core::Open(core, *database_, database_->log(), Clock::Real()));
    timekeeper_ = Repeat([this] { return core_->KeepTime(); });
    housekeeper_ = Repeat([this] { return DoChores(); });
    healer_ = Repeat([this] { return Heal(); });
    return service_->Serve(*core_);
  }

  HostPort address() const override { return address_; }
  std::string cluster() const override { return directory_.cluster(); }

 private:
  absl::Duration DoChores() {
    const absl::StatusOr<bool> more = Reclaim(core_->tables());
    if (!more.ok() && Clock::Real().Now() >= next_complaint_) {
      next_complaint_ = Clock::Real().Now() + kComplaintPeriod;
      spdlog::error("cannot free a deleted file: {}", more.status().message());
    }
    // `Status` reports it if counting fails. The pause lets commits have the blob lock.
    const bool counting = core_->tables().blobs.census().Continue().value_or(false);
    if (more.value_or(false)) return absl::ZeroDuration();
    return counting ? absl::Milliseconds(1) : kReclaimPeriod;
  }

  absl::Duration Heal() {
    const absl::StatusOr<absl::Duration> pause = core_->healer().Step();
    if (pause.ok()) return *pause;
    spdlog::error("cannot plan repairs: {}", pause.status().message());
    return kHealingRetry;
  }

  HostPort address_;
  absl::Time next_complaint_ = absl::InfinitePast();

  // Each of these uses those above it.
  DataDirectory directory_;
  std::unique_ptr<Database> database_;
  std::unique_ptr<Core> core_;
  std::jthread timekeeper_;
  std::jthread housekeeper_;
  std::jthread healer_;
  std::unique_ptr<Service> service_;
};

}  // namespace

absl::Status RestoreBackup(const std::filesystem::path& backup, const ServerOptions& options) {
  ASSIGN_OR_RETURN(const BackupFile file, BackupFile::Open(backup));
  const std::string name = Quote(backup.native());
  if (file.head().format() > kFormat) {
    return Error(ENOTSUP, absl::StrCat(name, " has format ", file.head().format(),
                                       ", which is newer than this program's ", kFormat,
                                       ": upgrade Millrace"));
  }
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
  auto server = std::make_unique<RunningServer>();
  RETURN_IF_ERROR(server->Open(options));
  return server;
}

}  // namespace millrace::metad
