// How a standby that the journal cannot bring up to date gets the leader's database.
#pragma once

#include <filesystem>
#include <stop_token>

#include "absl/status/statusor.h"
#include "common/cluster_config.h"
#include "metad/admin/backup.h"

namespace millrace::metad {

// Fetches it into the file at `path`, which the caller removes.
absl::StatusOr<BackupFile> FetchCheckpoint(const ClusterConfig& cluster,
                                           const std::filesystem::path& path,
                                           const std::stop_token& stop);

}  // namespace millrace::metad
