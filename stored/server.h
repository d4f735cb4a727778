// millrace-stored: the daemon that keeps one drive's chunks, and is called a target.
//
//   drive/    container files, through io_uring and O_DIRECT or else plain calls
//   store/    chunks in containers, their index, and the order in which changes become durable
//   serve/    clients' reads and writes over the fabric, and the cache
//   heal/     the moves that metad orders, and the scrub
//   tier/     reads from S3, and the uploads and deletions that metad orders
//   control/  heartbeats to metad, its delete orders, and the sweep for orphans
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/cluster_config.h"
#include "common/host_port.h"
#include "common/ids.h"
#include "common/limits.h"
#include "common/monitoring/endpoint.h"
#include "fabric/address.h"

namespace millrace::stored {

struct ServerOptions {
  std::filesystem::path dir;
  ClusterConfig cluster;                    // With the key, unless the cluster is an insecure one.
  HostPort listen = {.host = "127.0.0.1"};  // Port 0 for any.
  bool format = false;                      // If the directory is missing or empty.
  uint64_t capacity_bytes = 0;              // 0 for whatever the file system has.
  std::string provider = "auto";
  std::string name;          // By default that of the directory.
  std::string host;          // The failure domain. By default the machine's host name.
  std::string metrics = {};  // The address of its endpoint, to tell metad.
  uint64_t cache_bytes = 64 * kMiB;
  unsigned workers = 0;  // 0 for one to each eight cores.
  uint64_t scrub_bytes_per_second = 16 * kMiB;

  // Takes metad's journal position as it is, and so deletes again after metad went back in time.
  bool trust_metad = false;

  absl::Duration heartbeat_interval = absl::Seconds(1);
  absl::Duration sweep_delay = absl::Seconds(10);  // From a write until metad is asked about it.

  absl::Duration scrub_delay =
      absl::Seconds(30);  // Until the first pass. Rests are at least twice that.
  // Polled while a new target waits for metad. If it returns true, Start fails with ECANCELED.
  std::function<bool()> give_up;
};

class Server : public monitoring::Subject {
 public:
  // Returns once the target serves and its first heartbeat has been answered or has failed to reach
  // metad. A new target waits for metad, which gives it its id.
  static absl::StatusOr<std::unique_ptr<Server>> Start(const ServerOptions& options);

  ~Server() override = default;  // Stops.

  virtual TargetId target() const = 0;
  virtual const fabric::Address& address() const = 0;
  virtual uint64_t used_bytes() const = 0;
};

}  // namespace millrace::stored
