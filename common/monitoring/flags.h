// The flags for metrics and logs that both daemons have.
#pragma once

#include <CLI/CLI.hpp>

#include "common/flags.h"
#include "common/log.h"
#include "common/monitoring/endpoint.h"

namespace millrace::monitoring {

struct Flags {
  void AddTo(CLI::App& app) {
    AddParsed(app, "--metrics", metrics, ParseAddress,
              "Where to serve /metrics, /healthz and /readyz, or none (default: 127.0.0.1:0)")
        ->type_name("HOST:PORT");
    AddParsed(app, "--log-format", log.format, ParseLogFormat, "text or json (default: text)")
        ->type_name("FORMAT");
    app.add_option("--log-file", log.file, "Log there, with rotation, and not to standard error")
        ->type_name("FILE");
    AddParsed(app, "--log-size", log.file_bytes, ParseLogSize,
              "Rotate that file at this size, and keep four old ones (default: 16M)")
        ->type_name("SIZE");
  }

  Address metrics = kDefaultAddress;
  LogOptions log;
};

}  // namespace millrace::monitoring
