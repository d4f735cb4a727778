// What `up` remembers of a cluster, so that running it again needs no flags. It holds no path, so
// the cluster's directory can be moved.
#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/cluster_config.h"
#include "common/erasure_code.h"

namespace millrace::cli {

inline constexpr uint32_t kMaxLocalTargets = 64;
inline constexpr uint32_t kMaxLocalMetads = 9;

// The flags of `up`. Those that are not given stay as they were.
struct ClusterWishes {
  std::optional<uint32_t> targets;
  std::optional<uint32_t> metads;
  std::optional<uint32_t> copies;
  std::optional<ErasureCode> erasure;
  std::optional<absl::Duration> repair_delay;
  std::optional<uint64_t> capacity_bytes;
  std::optional<std::string> provider;
  std::optional<std::string> listen;
  bool insecure = false;
};

struct ClusterRecord {
  static constexpr std::string_view kFileName = "up.toml";

  struct Daemon {
    std::string name;
    uint16_t port = 0;          // 0 until one is picked.
    uint16_t metrics_port = 0;  // The same.
    bool formatted = false;     // Once it is, a missing directory means missing data.

    bool is_metad() const { return name.starts_with("metad"); }
  };

  // A record for a cluster that does not exist yet.
  static absl::StatusOr<ClusterRecord> New(const ClusterWishes& wishes);
  static absl::StatusOr<ClusterRecord> Load(const std::filesystem::path& directory);

  // This record with the wishes granted, or the reason why they cannot be.
  absl::StatusOr<ClusterRecord> With(const ClusterWishes& wishes) const;

  // Writes the client configuration file too.
  absl::Status Save(const std::filesystem::path& directory) const;

  ClusterConfig Config() const;
  uint32_t metads() const { return std::ranges::count(daemons, true, &Daemon::is_metad); }
  uint32_t targets() const { return daemons.size() - metads(); }
  bool has_etcd() const { return metads() > 1; }
  bool is_insecure() const { return !cluster.is_secure(); }
  bool needs_rdma() const { return provider != "auto" && provider != "tcp"; }

  ClusterConfig cluster;                       // Without its metads.
  uint32_t copies = 0;                         // Of the root directory, when it was made.
  std::optional<ErasureCode> erasure;          // The same. It takes the place of the copies.
  std::optional<absl::Duration> repair_delay;  // By default, metad's own.
  uint64_t capacity_bytes = 0;  // Of each target. 0 means as much as its file system holds.
  std::string provider = "auto";
  std::string listen = "127.0.0.1";
  std::vector<Daemon> daemons;  // The metads, and then the targets.
};

}  // namespace millrace::cli
