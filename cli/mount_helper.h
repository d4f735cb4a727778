// `millrace` as mount(8) calls it for a line of /etc/fstab:
//
//   mount.millrace CLUSTER MOUNTPOINT [-fnsv] [-o OPTIONS] [-t TYPE]
#pragma once

#include <string_view>

#include "cli/command.h"

namespace millrace::cli {

bool IsMountHelper(std::string_view program_path);

// Runs `program`'s command `mount`. The exit status is mount(8)'s: 0, 1 for wrong usage, or 32.
int RunMountHelper(const Command& program, int argc, char** argv);

}  // namespace millrace::cli
