#pragma once

#include <string>

#include "cli/doctor/finding.h"

namespace millrace::cli {

// Whether this machine reaches each daemon, each target reaches metad, and the clocks agree.
// `cluster` is as for ClusterConfig::Load.
Findings ExamineCluster(const std::string& cluster);

}  // namespace millrace::cli
