// The whole terminal, for as long as this lives.
#pragma once

#include <termios.h>

#include <optional>

#include "absl/time/time.h"
#include "cli/top/view.h"

namespace millrace::cli {

class Screen {
 public:
  static bool IsAvailable();

  Screen();
  Screen(const Screen&) = delete;
  Screen& operator=(const Screen&) = delete;
  ~Screen();

  static Room Size();
  static void Show(const Lines& lines);

  // Nothing after the time-out or a signal.
  std::optional<char> AwaitKey(absl::Duration timeout);

 private:
  std::optional<termios> saved_;  // Unless standard input is no terminal.
};

}  // namespace millrace::cli
