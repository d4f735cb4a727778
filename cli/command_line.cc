#include "cli/command_line.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <iostream>
#include <utility>

#include "absl/functional/overload.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "cli/terminal.h"
#include "common/config/spelling.h"
#include "common/error.h"
#include "common/text.h"
#include "common/version.h"

namespace millrace::cli {
namespace {

absl::Status CheckChoice(const std::string& word, const std::vector<std::string>& choices) {
  if (word.empty()) return UsageError("the value is empty");
  if (choices.empty() || std::ranges::find(choices, word) != choices.end()) return absl::OkStatus();
  return UsageError(absl::StrCat(Quote(word), " is not one of ", absl::StrJoin(choices, ", "),
                                 SuggestSpelling(word, choices)));
}

absl::Status Store(const Text& text, const std::string& word) {
  *text.value = word;
  return CheckChoice(word, text.choices);
}

absl::Status Store(const Required& required, const std::string& word) {
  *required.value = word;
  return CheckChoice(word, {});
}

absl::Status Store(const Number& number, const std::string& word) {
  uint32_t value = 0;
  if (!absl::SimpleAtoi(word, &value) || value < number.min || value > number.max) {
    return UsageError(
        absl::StrCat(Quote(word), " is not a number from ", number.min, " to ", number.max));
  }
  *number.value = value;
  return absl::OkStatus();
}

absl::Status Store(const Size& size, const std::string& word) {
  ASSIGN_OR_RETURN(*size.value, ParseSize(word));
  return *size.value == 0 ? UsageError("the size must be more than 0") : absl::OkStatus();
}

absl::Status Store(const Period& period, const std::string& word) {
  ASSIGN_OR_RETURN(*period.value, ParseDuration(word));
  return absl::OkStatus();
}

absl::Status Store(const Erasure& erasure, const std::string& word) {
  ASSIGN_OR_RETURN(*erasure.value, ErasureCode::Parse(word));
  return absl::OkStatus();
}

absl::Status Store(const Words& words, const std::string& list) {
  for (const std::string_view word : absl::StrSplit(list, ',')) {
    RETURN_IF_ERROR(CheckChoice(words.value->emplace_back(word), words.choices));
  }
  return absl::OkStatus();
}

absl::Status Store(const Repeated& repeated, const std::string& word) {
  return CheckChoice(repeated.value->emplace_back(word), {});
}

void AddParameter(CLI::App& app, const Parameter& parameter) {
  const std::pair<std::string, std::string> usage = absl::StrSplit(parameter.usage, ' ');
  const std::string& name = usage.first;
  const auto add_switch = [&](const Switch& kind) {
    return app.add_flag(name, *kind.value, parameter.help);
  };
  const auto add_option = [&](const auto& kind) {
    const auto store = [name, kind](const CLI::results_t& words) {
      for (const std::string& word : words) {
        const absl::Status status = Store(kind, word);
        if (!status.ok()) throw CLI::ValidationError(name, std::string(status.message()));
      }
      return true;
    };
    return app.add_option(name, CLI::callback_t(store), parameter.help);
  };
  CLI::Option* option = std::visit(absl::Overload{add_switch, add_option}, parameter.kind);
  option->option_text(usage.second.empty() ? " " : usage.second);
  if (std::holds_alternative<Required>(parameter.kind)) option->required();
  if (std::holds_alternative<Words>(parameter.kind) ||
      std::holds_alternative<Repeated>(parameter.kind)) {
    option->take_all();
  }
  if (parameter.help.empty()) option->group("");
}

void AddCommand(CLI::App& app, const Command& command, const Parameter& cluster) {
  app.footer(absl::StrCat(command.details, command.details.empty() ? "" : "\n\n", "Example:\n  ",
                          absl::StrReplaceAll(command.example, {{"\n", "\n  "}})));
  for (const Parameter& parameter : command.parameters) AddParameter(app, parameter);
  AddParameter(app, cluster);
  app.require_subcommand(0, 1);
  for (const Command& subcommand : command.subcommands) {
    CLI::App* child = app.add_subcommand(subcommand.name, subcommand.summary);
    AddCommand(*child->group("COMMANDS"), subcommand, cluster);
  }
}

// The command that was typed, as far as the parser got.
struct Choice {
  const Command* command;
  std::string words;  // "millrace layout get".
};

Choice FindChoice(const CLI::App& app, const Command& command) {
  for (const Command& subcommand : command.subcommands) {
    const CLI::App* child = app.get_subcommand(subcommand.name);
    if (!child->parsed()) continue;
    const Choice choice = FindChoice(*child, subcommand);
    return {.command = choice.command, .words = absl::StrCat(command.name, " ", choice.words)};
  }
  return {.command = &command, .words = command.name};
}

absl::Status Run(const Command& command, const std::string& cluster) {
  if (command.run) return command.run(cluster);
  const auto name = [](std::string* out, const Command& one) { out->append(one.name); };
  return UsageError("name a command: " + absl::StrJoin(command.subcommands, ", ", name));
}

}  // namespace

int RunCommandLine(const Command& program, int argc, char** argv) {
  std::optional<std::string> cluster;
  CLI::App app(program.summary, program.name);
  app.get_formatter()->enable_footer_formatting(false);
  app.set_version_flag("--version", absl::StrCat(program.name, " ", kVersion));
  AddCommand(app, program,
             {"--cluster X",
              "The directory given to `up`, or a client configuration file (default: "
              "$MILLRACE_CLUSTER)",
              Text{&cluster}});

  absl::Status status;
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& help_or_version) {
    return app.exit(help_or_version);
  } catch (const CLI::ParseError& error) {
    status = UsageError(error.what());
  }
  const Choice choice = FindChoice(app, program);
  if (status.ok()) status = Run(*choice.command, cluster.value_or(""));
  if (!std::cout.flush() && status.ok()) status = Error(EIO, "cannot write to standard output");
  if (status.ok()) return 0;

  for (const std::string_view line : absl::StrSplit(status.message(), '\n')) {
    std::cerr << absl::StrCat(program.name, ": ", Printable(line), "\n");
  }
  if (!IsUsageError(status)) return 1;
  std::cerr << "Try `" << choice.words << " --help`.\n";
  return 2;
}

}  // namespace millrace::cli
