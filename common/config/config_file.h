// A daemon's --config: a TOML file whose keys are named as its flags.
//
// A value takes the same path through the parser as a flag's, so the two cannot come to differ.
// Flags win over the file, and the file over the environment. A flag that is marked
// `configurable(false)` is for one start only, and is no key.
#pragma once

#include <CLI/CLI.hpp>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/error.h"
#include "common/toml_file.h"

namespace millrace {

class ConfigFile {
 public:
  // Adds --config to `app`, and takes the place of its `parse`. Throws CLI::ParseError.
  static void ParseWithFlags(CLI::App& app, int argc, char** argv) {
    std::string path;
    app.add_option("--config", path, "A TOML file whose keys are named as these flags, which win")
        ->type_name("FILE")
        ->configurable(false);
    // Until the file has been read, nothing is known to be missing.
    std::map<CLI::Option*, std::string> required;  // With its variable in the environment.
    for (CLI::Option* option : app.get_options()) {
      if (!option->get_required()) continue;
      required[option] = option->get_envname();
      option->required(false)->envname("")->description(option->get_description() + " (required)");
    }
    app.parse(argc, argv);
    if (app.count("--config") > 0) {
      const absl::Status status = Read(app, path);
      if (!status.ok()) throw CLI::ValidationError(std::string(status.message()));
    }
    for (const auto& [option, variable] : required) {
      if (option->count() > 0) continue;
      const char* value = std::getenv(variable.c_str());
      if (value == nullptr || *value == '\0') throw CLI::RequiredError(option->get_name());
      option->add_result(std::string(value))->run_callback();
    }
  }

 private:
  static absl::Status Read(CLI::App& app, const std::filesystem::path& path) {
    ASSIGN_OR_RETURN(const TomlFile file, TomlFile::Load(path));
    std::vector<std::string_view> keys;
    std::set<const CLI::Option*> typed;
    for (const CLI::Option* option : app.get_options()) {
      const std::string& key = option->get_single_name();
      if (option->count() > 0) typed.insert(option);
      if (option->get_configurable()) {
        keys.emplace_back(key);
      } else if (file.Has(key)) {
        return file.Invalid(key, "is for one start only: give it as the flag --" + key);
      }
    }
    RETURN_IF_ERROR(file.AllowOnly(keys));
    for (CLI::Option* option : app.get_options()) {
      const std::string& key = option->get_single_name();
      if (!file.Has(key)) continue;
      bool overruled = typed.contains(option);
      for (const CLI::Option* rival : option->get_excludes()) {
        if (file.Has(rival->get_single_name())) {
          return file.Invalid(key, "cannot go with " + rival->get_single_name());
        }
        overruled |= typed.contains(rival);
      }
      if (!overruled) RETURN_IF_ERROR(Apply(file, path.parent_path(), *option));
    }
    return absl::OkStatus();
  }

  static absl::StatusOr<std::string> TextFor(const TomlFile& file, const CLI::Option& option) {
    const std::string& key = option.get_single_name();
    if (option.get_expected_min() == 0) {
      ASSIGN_OR_RETURN(const bool on, file.Get<bool>(key));
      return on ? "true" : "false";
    }
    if (const auto number = file.Get<int64_t>(key); number.ok()) return absl::StrCat(*number);
    ASSIGN_OR_RETURN(std::string text, file.Get<std::string>(key));
    if (text.empty()) return file.Invalid(key, "is empty");
    return text;
  }

  // A relative path starts at the file's `directory`.
  static absl::Status Apply(const TomlFile& file, const std::filesystem::path& directory,
                            CLI::Option& option) {
    ASSIGN_OR_RETURN(std::string text, TextFor(file, option));
    const std::string type = option.get_type_name();
    if (type.starts_with("DIR") || type.starts_with("FILE")) text = directory / text;
    try {
      option.add_result(text)->run_callback();
    } catch (const CLI::Error& error) {
      const std::string prefix = option.get_name() + ": ";
      return file.Invalid(option.get_single_name(),
                          absl::StrCat("is wrong: ", absl::StripPrefix(error.what(), prefix)));
    }
    return absl::OkStatus();
  }
};

}  // namespace millrace
