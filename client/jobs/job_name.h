// A job is named by MILLRACE_JOB, else by Slurm's job id, else by its command. Arguments are no
// part of that, since they hold file names and secrets.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

namespace millrace::client {

std::string OwnJobName();

// By the environment that its process started with. Nothing if it has ended. This may wait for a
// call that the process is making on a mount.
std::optional<std::string> JobNameOf(pid_t thread);

}  // namespace millrace::client
