#include "cli/terminal.h"

#include <unistd.h>

#include <algorithm>
#include <iostream>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "common/clock.h"
#include "common/text.h"

namespace millrace::cli {

std::string ShellWord(std::string_view word) {
  const auto plain = [](char c) { return absl::ascii_isalnum(c) || absl::StrContains("/.-_+", c); };
  if (!word.empty() && std::ranges::all_of(word, plain)) return std::string(word);
  if (!IsPrintable(word)) return absl::StrCat("$'", absl::CEscape(word), "'");
  return absl::StrCat("'", absl::StrReplaceAll(word, {{"'", "'\\''"}}), "'");
}

std::string WithCommas(uint64_t number) {
  std::string digits = absl::StrCat(number);
  for (size_t end = digits.size(); end > 3; end -= 3) digits.insert(end - 3, ",");
  return digits;
}

std::string Count(uint64_t number, std::string_view one, std::string_view many) {
  if (number == 1) return absl::StrCat("1 ", one);
  return absl::StrCat(WithCommas(number), " ", many.empty() ? absl::StrCat(one, "s") : many);
}

std::string FormatTable(const Table& rows) {
  std::vector<size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) {
      widths[i] = std::max(widths[i], Printable(row[i]).size());
    }
  }
  std::string text;
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      std::string cell = Printable(row[i]);
      if (i + 1 < row.size()) cell.resize(widths[i] + 2, ' ');
      text += cell;
    }
    text += '\n';
  }
  return text;
}

void PrintWarning(std::string_view warning) {
  std::cerr << "Warning: " << Printable(warning) << '\n';
}

StatusLine::~StatusLine() {
  if (last_drawn_ != absl::InfinitePast()) std::cerr << kEraseLine;
}

void StatusLine::Show(std::string_view text) {
  const absl::Time now = Clock::Real().Now();
  if (now - last_drawn_ < absl::Milliseconds(100) || isatty(STDERR_FILENO) != 1) return;
  last_drawn_ = now;
  std::cerr << absl::StrCat(kEraseLine, text);
}

Progress::Progress(std::string label, uint64_t total_bytes)
    : label_(std::move(label)),
      total_bytes_(total_bytes),
      visible_(isatty(STDERR_FILENO) == 1),
      start_(Clock::Real().Now()) {}

Progress::~Progress() {
  if (last_drawn_ > absl::ZeroDuration()) std::cerr << kEraseLine;
}

void Progress::Add(uint64_t bytes) {
  if (!visible_) return;
  done_bytes_ += bytes;
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock || Elapsed() - last_drawn_ < absl::Milliseconds(100)) return;
  last_drawn_ = Elapsed();
  std::cerr << absl::StrCat(kEraseLine, label_, ": ", FormatSize(done_bytes_), " of ",
                            FormatSize(total_bytes_));
}

absl::Duration Progress::Elapsed() const { return Clock::Real().Now() - start_; }

}  // namespace millrace::cli
