// Making way for an empty target where one has lost its data.
#pragma once

#include "absl/status/status.h"
#include "cli/local/cluster_directory.h"
#include "cli/local/cluster_record.h"

namespace millrace::cli {

// Stops the daemon if it still runs, and has metad remove its target. Once this has succeeded,
// which it may do any number of times, the directory can be formatted.
//
// A directory that is there but empty may be a drive that failed to mount. It is refused, unless an
// administrator has already removed the target. EHOSTUNREACH if metad does not answer.
absl::Status RetireDrive(const ClusterDirectory& directory, const ClusterConfig& config,
                         const ClusterRecord::Daemon& daemon);

}  // namespace millrace::cli
