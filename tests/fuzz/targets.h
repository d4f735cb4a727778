// Fuzz targets: one for each parser of our own. A finding is a crash, a hang or a failed CHECK.
// docs/contributing.md says how to run them.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace millrace::fuzz {

struct Target {
  std::string_view name;
  // Gives whether the input was accepted.
  bool (*run)(std::string_view input);
  std::vector<std::string> (*seeds)();  // It accepts each of them.
};

std::span<const Target> Targets();

// One function for each file of this folder.
std::vector<Target> WireTargets();
std::vector<Target> FileTargets();
std::vector<Target> TextTargets();

}  // namespace millrace::fuzz
