#include "common/toml_file.h"

#include <toml++/toml.h>

#include <algorithm>
#include <array>
#include <optional>
#include <sstream>

#include "absl/functional/overload.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/config/spelling.h"
#include "common/error.h"
#include "common/local_file.h"
#include "common/text.h"

namespace millrace {
namespace {

std::optional<TomlFile::Value> ValueOf(const toml::node& node) {
  if (const auto* text = node.as_string()) return text->get();
  if (const auto* number = node.as_integer()) return number->get();
  if (const auto* flag = node.as_boolean()) return flag->get();
  const toml::array* array = node.as_array();
  if (array == nullptr) return std::nullopt;
  std::vector<std::string> list;
  for (const toml::node& item : *array) {
    if (!item.is_string()) return std::nullopt;
    list.push_back(item.as_string()->get());
  }
  return list;
}

}  // namespace

absl::StatusOr<TomlFile> TomlFile::Load(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const std::string text, ReadSmallFile(path));
  return Parse(text, Quote(path.native()));
}

absl::StatusOr<TomlFile> TomlFile::Parse(std::string_view text, std::string origin) {
  TomlFile file;
  file.origin_ = std::move(origin);
  toml::table table;
  try {
    table = toml::parse(text);
  } catch (const toml::parse_error& error) {
    return Error(EINVAL, absl::StrCat(file.origin_, ", line ", error.source().begin.line, ": ",
                                      error.description()));
  }
  for (const auto& [name, node] : table) {
    const std::string key(name.str());
    Entry& entry = file.entries_[key];
    entry.line = node.source().begin.line;
    std::optional<Value> value = ValueOf(node);
    if (!value) return file.Invalid(key, "must be a string, integer, boolean or list of strings");
    entry.value = *std::move(value);
  }
  return file;
}

absl::Status TomlFile::AllowOnly(const std::vector<std::string_view>& keys) const {
  for (const auto& [key, entry] : entries_) {
    if (std::ranges::find(keys, key) == keys.end()) {
      return Invalid(key, absl::StrCat("is not a setting", SuggestSpelling(key, keys),
                                       "; the settings are ", absl::StrJoin(keys, ", ")));
    }
  }
  return absl::OkStatus();
}

absl::Status TomlFile::Invalid(const std::string& key, std::string_view why) const {
  const auto found = entries_.find(key);
  const std::string line =
      found == entries_.end() ? "" : absl::StrCat(", line ", found->second.line);
  return Error(EINVAL, absl::StrCat(origin_, line, ": ", Quote(key), " ", why));
}

absl::Status TomlFile::WrongType(const std::string& key, const Value& expected) const {
  constexpr std::array kTypes = {"a string", "an integer", "true or false", "a list of strings"};
  return Invalid(key, Has(key) ? absl::StrCat("must be ", kTypes[expected.index()]) : "is missing");
}

void TomlFile::Set(const std::string& key, Value value) { entries_[key].value = std::move(value); }

std::string TomlFile::ToString() const {
  toml::table table;
  for (const auto& [key, entry] : entries_) {
    std::visit(absl::Overload{[&](const std::vector<std::string>& list) {
                                toml::array array;
                                for (const std::string& item : list) array.push_back(item);
                                table.insert(key, std::move(array));
                              },
                              [&](const auto& scalar) { table.insert(key, scalar); }},
               entry.value);
  }
  std::ostringstream text;
  text << toml::toml_formatter(table, toml::format_flags::allow_unicode_strings) << '\n';
  return std::move(text).str();
}

}  // namespace millrace
