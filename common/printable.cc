#include "common/printable.h"

#include "absl/strings/str_replace.h"
#include "common/text.h"

namespace millrace {

bool IsPrintable(std::string_view text) {
  // Quote escapes these three too, though they are harmless.
  const std::string rest = absl::StrReplaceAll(text, {{"\"", "."}, {"'", "."}, {"\\", "."}});
  return Quote(rest).size() == rest.size() + 2;
}

std::string Printable(std::string_view text) {
  return IsPrintable(text) ? std::string(text) : Quote(text);
}

}  // namespace millrace
