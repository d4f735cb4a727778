#pragma once

#include <string>
#include <string_view>

namespace millrace {

// Whether it is UTF-8 without control characters, and so safe in a terminal, a log or a label.
bool IsPrintable(std::string_view text);

// `text` itself if so, and otherwise Quote(text).
std::string Printable(std::string_view text);

}  // namespace millrace
