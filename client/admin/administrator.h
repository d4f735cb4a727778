// An administrator's line to metad. It needs no registration.
#pragma once

#include <memory>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "common/cluster_config.h"
#include "proto/admin.pb.h"
#include "proto/cluster.pb.h"

namespace millrace::admin {

// Calls give EHOSTUNREACH if metad cannot be reached. Once it has answered they wait longer, so
// that long work outlasts a restart. Not thread-safe.
class Administrator {
 public:
  explicit Administrator(ClusterConfig config);
  ~Administrator();

  const ClusterConfig& config() const { return config_; }

  absl::StatusOr<proto::ClusterStatus> Status();
  absl::StatusOr<proto::ClusterActivity> Activity();  // As Status, for any token.
  absl::StatusOr<proto::AdminReply> Ask(proto::AdminRequest request);
  absl::StatusOr<proto::AdminReply> ChangeTarget(uint32_t target,
                                                 proto::ChangeTarget::Action action);

  // Gives a backup's bytes to `take`, in order. Only success says that they were all of them.
  absl::Status StreamBackup(absl::FunctionRef<absl::Status(std::string_view)> take);

 private:
  struct Line;

  const ClusterConfig config_;
  const std::unique_ptr<Line> line_;
};

}  // namespace millrace::admin
