#include "stored/server.h"

#include <unistd.h>

#include <array>
#include <climits>
#include <optional>
#include <string_view>

#include "absl/status/status.h"
#include "common/data_directory.h"
#include "common/error.h"
#include "common/machine.h"
#include "common/text.h"
#include "fabric/server.h"
#include "stored/complaints.h"
#include "stored/control/member.h"
#include "stored/control/metad.h"
#include "stored/drive/local_drive.h"
#include "stored/metrics.h"
#include "stored/serve/handler.h"
#include "stored/store/store.h"

namespace millrace::stored {
namespace {

namespace fs = std::filesystem;

constexpr int kFormat = 1;
constexpr std::string_view kIndex = "index";

absl::StatusOr<DataDirectory> OpenDirectory(const ServerOptions& options, bool may_format) {
  DataDirectory::Options directory = {
      .path = options.dir, .role = "stored", .format = kFormat, .cluster = options.cluster.id};
  if (may_format) {
    directory.initialize = [&options] {
      RETURN_IF_ERROR(FormatLocalDrive(options.dir));
      return Index::Format(options.dir / kIndex);
    };
  }
  return DataDirectory::Open(directory);
}

class RunningServer final : public Server {
 public:
  explicit RunningServer(const ServerOptions& options)
      : cache_(options.cache_bytes), tiers_(options.cluster.id) {}

  ~RunningServer() override {
    member_.reset();
    // Writes in the store hold the fabric's exchanges, and those in the fabric the store's claims.
    if (fabric_) fabric_->Stop();
    tiers_.gateway.Stop();
    if (store_) store_->Stop();
    fabric_.reset();
  }

  absl::Status Open(const ServerOptions& options) {
    std::shared_ptr<const Signer> signer;
    if (options.cluster.is_secure()) {
      ASSIGN_OR_RETURN(const ClusterKey key, options.cluster.Key());
      signer = std::make_shared<const Signer>(key);
    }
    gate_ = std::make_unique<Gate>(std::move(signer));
    RETURN_IF_ERROR(Acquire(options));
    RETURN_IF_ERROR(WithContext(OpenStore(options), Quote(options.dir.native())));
    RETURN_IF_ERROR(Join(options));
    service_.emplace(Service{
        .identity = {.cluster = options.cluster.id,
                     .target = member_->target(),
                     .gate = gate_.get()},
        .store = *store_,
        .cache = cache_,
        .complaints = complaints_,
        .observations = observations_,
        .allocate = [fabric = fabric_.get()](size_t size) { return fabric->Allocate(size); },
        .tiers = &tiers_});
    fabric_->Start([this](fabric::Worker& worker) { return MakeHandler(*service_, worker); });
    return absl::OkStatus();
  }

  TargetId target() const override { return member_->target(); }
  const fabric::Address& address() const override { return fabric_->address(); }
  uint64_t used_bytes() const override { return store_->usage().used_bytes; }

  void Collect(monitoring::Page& page) override { CollectMetrics(*service_, page); }
  // It serves reads without metad.
  absl::Status CheckReady() override {
    if (!observations_.traffic().drive_is_hung()) return absl::OkStatus();
    return Error(EIO, "its drive has stopped answering");
  }

 private:
  // A second daemon hears of the directory rather than the port, but nothing is formatted until
  // the port is ours.
  absl::Status Acquire(const ServerOptions& options) {
    directory_ = OpenDirectory(options, /*may_format=*/false);
    const bool format = options.format && ErrnoOf(directory_.status()) == ENOENT;
    if (!format) RETURN_IF_ERROR(directory_.status());
    ASSIGN_OR_RETURN(
        fabric_, fabric::Server::Open(
                     {.provider = options.provider,
                      .host = options.listen.host,
                      .port = options.listen.port,
                      .workers = options.workers != 0 ? options.workers : ScaledByCores(8, 8)}));
    if (format) directory_ = OpenDirectory(options, /*may_format=*/true);
    return directory_.status();
  }

  absl::Status OpenStore(const ServerOptions& options) {
    ASSIGN_OR_RETURN(drive_, OpenLocalDrive(options.dir, complaints_));
    index_.emplace(options.dir / kIndex, complaints_);
    ASSIGN_OR_RETURN(store_, Store::Open({.capacity_bytes = options.capacity_bytes}, *drive_,
                                         *index_, complaints_));
    if (!options.trust_metad) return absl::OkStatus();
    return store_->Save({.target = store_->membership().target});
  }

  absl::Status Join(const ServerOptions& options) {
    std::error_code error;
    const fs::path path = fs::canonical(options.dir, error);
    if (error) return WithContext(Error(error.value()), Quote(options.dir.native()));
    const std::string name = options.name.empty() ? path.filename().native() : options.name;
    const std::string host = options.host.empty() ? HostName() : options.host;
    metad_ = Metad::Connect(options.cluster,
                            {.drive = directory_->id(),
                             .name = name,
                             .host = host,
                             .path = path,
                             .addresses = fabric_->addresses(),
                             .metrics = options.metrics},
                            *gate_);
    const Member::Options timing = {.heartbeat_interval = options.heartbeat_interval,
                                    .sweep = {.recent = options.sweep_delay},
                                    .scrub = {.bytes_per_second = options.scrub_bytes_per_second,
                                              .first_pass = options.scrub_delay,
                                              .shortest_rest = 2 * options.scrub_delay},
                                    .cluster = options.cluster.id,
                                    .signer = gate_->signer(),
                                    .tiers = &tiers_};
    member_.emplace(timing, *store_, *metad_, observations_, complaints_);
    return member_->Join(options.give_up);
  }

  absl::StatusOr<DataDirectory> directory_;
  std::unique_ptr<Gate> gate_;
  Complaints complaints_;
  Observations observations_;
  std::unique_ptr<Drive> drive_;
  std::optional<Index> index_;
  std::unique_ptr<Store> store_;
  Cache cache_;
  Tiers tiers_;
  std::optional<Service> service_;
  std::unique_ptr<fabric::Server> fabric_;
  std::unique_ptr<Metad> metad_;
  std::optional<Member> member_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const ServerOptions& options) {
  auto server = std::make_unique<RunningServer>(options);
  RETURN_IF_ERROR(server->Open(options));
  return server;
}

}  // namespace millrace::stored
