// What a metad asks of the others directly.
#pragma once

#include <filesystem>
#include <stop_token>

#include "absl/status/statusor.h"
#include "common/cluster_config.h"
#include "metad/admin/backup.h"

namespace millrace::metad {

// Fetches the leader's database into the file at `path`, which the caller removes.
absl::StatusOr<BackupFile> FetchCheckpoint(const ClusterConfig& cluster,
                                           const std::filesystem::path& path,
                                           const std::stop_token& stop);

// Whether one of them that answers has a store that has served.
bool HasPeerWithFiles(const ClusterConfig& cluster, std::string_view own_name);

}  // namespace millrace::metad
