// Text for people.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "absl/time/time.h"
#include "common/printable.h"

namespace millrace::cli {

// Returns to the start of the terminal's line, and clears it.
inline constexpr std::string_view kEraseLine = "\r\x1b[K";

// `word` as one would type it to a shell.
std::string ShellWord(std::string_view word);

// "1,234,567".
std::string WithCommas(uint64_t number);

// "1 copy", "2 copies". The plural is by default `one` with an "s".
std::string Count(uint64_t number, std::string_view one, std::string_view many = {});

// One line for each row, in aligned columns of printable cells.
using Table = std::vector<std::vector<std::string>>;
std::string FormatTable(const Table& rows);

// To standard error.
void PrintWarning(std::string_view warning);

// A line that is rewritten as work goes on, if standard error is a terminal.
class StatusLine {
 public:
  StatusLine() = default;
  StatusLine(const StatusLine&) = delete;
  StatusLine& operator=(const StatusLine&) = delete;
  ~StatusLine();  // Erases it.

  void Show(std::string_view text);  // Does nothing if the last text has only just appeared.

 private:
  absl::Time last_drawn_ = absl::InfinitePast();
};

// Measures a piece of work, and shows how far it is if standard error is a terminal. Thread-safe.
class Progress {
 public:
  Progress(std::string label, uint64_t total_bytes);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();  // Erases the line.

  void Add(uint64_t bytes);
  absl::Duration Elapsed() const;

 private:
  const std::string label_;
  const uint64_t total_bytes_;
  const bool visible_;
  const absl::Time start_;
  std::atomic<uint64_t> done_bytes_ = 0;

  std::mutex mutex_;
  absl::Duration last_drawn_;  // Guarded by mutex_.
};

}  // namespace millrace::cli
