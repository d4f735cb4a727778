// What `top` points out, in plain words.
#pragma once

#include <string>
#include <vector>

#include "proto/activity.pb.h"

namespace millrace::cli {

// The job that causes most of a load that is worth the name, or null.
const proto::ClusterActivity::Job* FindGreedyJob(const proto::ClusterActivity& recent);

// The gravest first.
std::vector<std::string> Findings(const proto::ClusterActivity& recent);

}  // namespace millrace::cli
