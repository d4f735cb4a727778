// Waiting for the moves that targets carry out in the background.
#pragma once

#include <functional>

#include "client/admin/administrator.h"

namespace millrace::admin {

using OnWork = std::function<void(const proto::ClusterStatus::Work&)>;

// What AwaitWork gives if some blobs cannot be moved, and nothing else has been for several
// seconds. The message is metad's reason. metad goes on trying.
inline constexpr int kWorkIsStuck = EDEADLK;

// Asks metad until its status is `done`.
absl::Status AwaitWork(Administrator& metad,
                       absl::FunctionRef<bool(const proto::ClusterStatus&)> done,
                       const OnWork& progress);

// Null if it is not listed, as a removed target is not once its daemon has stopped.
const proto::ClusterStatus::Target* FindTarget(const proto::ClusterStatus& status, uint32_t id);

}  // namespace millrace::admin
