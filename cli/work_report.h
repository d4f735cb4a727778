// The targets' background moves, in words.
#pragma once

#include <string>

#include "cli/terminal.h"
#include "client/admin/work.h"

namespace millrace::cli {

// "12 blobs to repair; 1 GiB of 3 GiB moved, about 2 min left". Empty if there is nothing to do.
std::string DescribeWork(const proto::ClusterStatus::Work& work);

// Keeps `line`, which must outlive the result, up to date.
admin::OnWork ShowWorkOn(StatusLine& line);

}  // namespace millrace::cli
