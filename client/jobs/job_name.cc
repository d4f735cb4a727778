#include "client/jobs/job_name.h"

#include <array>
#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/load.h"

namespace millrace::client {
namespace {

constexpr std::array kJobVariables = {"MILLRACE_JOB", "SLURM_JOB_ID"};

// It ends between characters.
std::string Shortened(std::string_view name) {
  size_t length = std::min(name.size(), kMaxJobName);
  while (length > 0 && length < name.size() && (name[length] & 0xc0) == 0x80) --length;
  return std::string(name.substr(0, length));
}

// Some programs put a whole title in place of their name.
std::string CommandIn(std::string_view first_argument) {
  const std::string_view word = first_argument.substr(0, first_argument.find(' '));
  return Shortened(word.substr(word.rfind('/') + 1));
}

}  // namespace

std::string OwnJobName() {
  for (const char* variable : kJobVariables) {
    const char* value = std::getenv(variable);
    if (value != nullptr && *value != '\0') return Shortened(value);
  }
  return CommandIn(program_invocation_name);
}

std::optional<std::string> JobNameOf(pid_t thread) {
  const std::string directory = absl::StrCat("/proc/", thread);
  std::string command;
  std::getline(std::ifstream(directory + "/cmdline"), command, '\0');
  if (command.empty()) return std::nullopt;

  std::array<std::string, kJobVariables.size()> values;
  std::ifstream environment(directory + "/environ");
  for (std::string line; std::getline(environment, line, '\0');) {
    for (size_t i = 0; i < values.size(); ++i) {
      std::string_view rest = line;
      if (absl::ConsumePrefix(&rest, kJobVariables[i]) && absl::ConsumePrefix(&rest, "=")) {
        values[i] = Shortened(rest);
      }
    }
  }
  for (const std::string& value : values) {
    if (!value.empty()) return value;
  }
  return CommandIn(command);
}

}  // namespace millrace::client
