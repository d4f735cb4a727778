// A whole metad, running in this process. core.h is the place to start reading how it works.
#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/cluster_config.h"
#include "common/erasure_code.h"
#include "common/host_port.h"
#include "common/limits.h"
#include "common/machine.h"
#include "common/monitoring/endpoint.h"
#include "common/trust/keys.h"

namespace millrace::metad {

struct ServerOptions {
  std::filesystem::path dir;
  HostPort listen{.host = "127.0.0.1"};  // Port 0 means any.
  bool format = false;                   // Format `dir` if it is missing or empty.
  std::string cluster;                   // If this is empty, any will do.
  uint32_t copies = 2;                   // In the root's layout, when formatting.
  ErasureCode erasure;                   // If it is set, in their place.
  std::string name = "metad-0";
  absl::Duration lease = absl::Seconds(5);

  // A registration ends after this much silence, but never before its leases have run out.
  absl::Duration client_timeout = absl::Seconds(30);

  absl::Duration repair_delay = absl::Minutes(10);  // From when a target was last heard.
  uint64_t cache_bytes = std::max(MemoryBytes() / 8, 256 * kMiB);
  std::optional<ClusterKey> key = {};  // Without one, anybody may do anything.
  bool owned_by_root = false;  // The root directory, when formatting. Otherwise it is this user's.

  std::optional<ClusterConfig> group = {};  // The cluster's file, if it names etcd.
  bool standby = false;      // When formatting, make no root directory: the leader has the files.
  std::string metrics = {};  // The address of its endpoint, for `status`.
};

// Makes a missing or empty `options.dir` from a backup.
absl::Status RestoreBackup(const std::filesystem::path& backup, const ServerOptions& options);

class Server : public monitoring::Subject {
 public:
  // It serves by the time this returns. With etcd, it does so as a standby until it is elected.
  static absl::StatusOr<std::unique_ptr<Server>> Start(const ServerOptions& options);

  // Stops it, with everything durable.
  ~Server() override = default;

  virtual HostPort address() const = 0;
  virtual std::string cluster() const = 0;
};

}  // namespace millrace::metad
