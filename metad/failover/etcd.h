// The line to etcd.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "common/cluster_config.h"
#include "proto/etcd.pb.h"

namespace millrace::metad {

// Thread-safe. A call tries one member for a second at most, and after a failure the next call
// tries another. A call that has failed may still take effect, even after later ones.
class Etcd {
 public:
  // Fails only if the files for TLS cannot be read.
  static absl::StatusOr<std::unique_ptr<Etcd>> Open(const EtcdConfig& config);

  virtual ~Etcd() = default;

  virtual absl::StatusOr<etcdserverpb::TxnResponse> Txn(const etcdserverpb::TxnRequest& txn) = 0;
  virtual absl::Status Compact(int64_t revision) = 0;
};

}  // namespace millrace::metad
