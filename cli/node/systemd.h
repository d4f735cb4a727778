// A node's units. Their text is that of deploy/systemd/.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/node/node_daemon.h"

namespace millrace::cli {

// Refuses a path that a unit file cannot spell.
absl::Status CheckFitForUnit(const std::filesystem::path& path);

// The program that the role's unit must be told to run, or nothing if the package's unit serves.
absl::StatusOr<std::optional<std::filesystem::path>> FindUnpackagedProgram(const NodeRoot& root,
                                                                           const std::string& role);

// Writes the role's unit if there is such a `program`, and otherwise removes one written earlier.
absl::Status InstallUnit(const NodeRoot& root, const std::string& role,
                         const std::optional<std::filesystem::path>& program);

// Ties the daemon's unit to its directory, and has it start at boot.
absl::Status EnableUnit(const NodeRoot& root, const NodeDaemon& daemon);

bool SystemdRuns();

// Runs it to its end. The error is the last thing that it said.
absl::Status RunSystemTool(const std::string& name, std::vector<std::string> arguments);

}  // namespace millrace::cli
