// What every long-running Millrace process does at its start and its end.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "common/log.h"

namespace millrace {

// Call first, before any thread exists. It starts the log, ignores SIGPIPE, raises the limit on
// open files, and holds back the signals that AwaitStopSignal waits for.
absl::Status InitDaemon(const std::string& name, const LogOptions& log = {});

// Tells whoever started this process that it serves, by writing a line to `fd` and closing it.
// A negative `fd` stands for nobody.
void ReportReady(int fd);

// Returns on SIGTERM or SIGINT.
void AwaitStopSignal();

}  // namespace millrace
