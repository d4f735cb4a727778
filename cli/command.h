// A command of the `millrace` program, described as plain data.
//
// Each command lives in a file of its own, and says there what it takes and what it does.
// command_line.cc turns these descriptions into a parser, so only that file pays for compiling one.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "common/erasure_code.h"

namespace millrace::cli {

// Where the parser puts what was typed. Whatever was not typed keeps its value.
struct Switch {
  bool* value;
};
struct Text {
  std::optional<std::string>* value;
  std::vector<std::string> choices = {};  // If empty, any text will do.
};
struct Number {
  std::optional<uint32_t>* value;
  uint32_t min;
  uint32_t max;
};
struct Size {
  std::optional<uint64_t>* value;  // Never 0.
};
struct Period {
  std::optional<absl::Duration>* value;
};
struct Erasure {
  std::optional<ErasureCode>* value;
};
struct Words {
  std::vector<std::string>* value;  // Separated by commas. The option may be repeated.
  std::vector<std::string> choices = {};
};
struct Repeated {
  std::vector<std::string>* value;  // One for each time that the option is given.
};
struct Required {
  std::string* value;  // Never empty.
};

struct Parameter {
  std::string usage;  // "DIR", "--json" or "--targets N".
  std::string help;   // If empty, --help leaves the parameter out.
  std::variant<Switch, Text, Number, Size, Period, Erasure, Words, Repeated, Required> kind;
};

struct Command {
  std::string name;
  std::string summary;
  std::string details = {};
  std::string example;
  std::vector<Parameter> parameters = {};
  std::vector<Command> subcommands = {};

  // Owns what `parameters` point at. `cluster` is the value of --cluster, or empty.
  std::function<absl::Status(const std::string& cluster)> run = {};
};

// A failure that makes the program exit with 2 rather than 1.
absl::Status UsageError(std::string_view message);
bool IsUsageError(const absl::Status& status);

Command BenchCommand();
Command CloneCommand();
Command DemoCommand();
Command DoctorCommand();
Command DownCommand();
Command FsckCommand();
Command InitCommand();
Command JoinCommand();
Command LayoutCommand();
Command LocateCommand();
Command MetaCommand();
Command MountCommand();
Command NodeCommand();
Command QuotaCommand();
Command SnapshotCommand();
Command StatusCommand();
Command SyncCommand();
Command TargetCommand();
Command TierCommand();
Command TokenCommand();
Command TopCommand();
Command UmountCommand();
Command UpCommand();
Command WarmCommand();

}  // namespace millrace::cli
