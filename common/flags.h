// For the daemons' command lines.
#pragma once

#include <CLI/CLI.hpp>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace millrace {

// A flag that `parse` reads into `value`. What it refuses is wrong usage.
template <typename T>
CLI::Option* AddParsed(CLI::App& app, const std::string& name, T& value,
                       absl::StatusOr<T> (*parse)(std::string_view), const std::string& help) {
  const auto read = [name, &value, parse](const std::string& text) {
    const absl::StatusOr<T> parsed = parse(text);
    if (!parsed.ok()) throw CLI::ValidationError(name, std::string(parsed.status().message()));
    value = *parsed;
  };
  return app.add_option_function<std::string>(name, read, help);
}

}  // namespace millrace
