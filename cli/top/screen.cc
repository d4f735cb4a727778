#include "cli/top/screen.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdlib>
#include <iostream>
#include <string_view>
#include <tuple>

#include "absl/strings/str_cat.h"

namespace millrace::cli {
namespace {

// The second screen, without a cursor.
constexpr std::string_view kEnterScreen = "\x1b[?1049h\x1b[?25l";
constexpr std::string_view kLeaveScreen = "\x1b[?25h\x1b[?1049l";

}  // namespace

bool Screen::IsAvailable() {
  const char* kind = std::getenv("TERM");
  return isatty(STDOUT_FILENO) == 1 && (kind == nullptr || std::string_view(kind) != "dumb");
}

Screen::Screen() {
  if (termios mode{}; tcgetattr(STDIN_FILENO, &mode) == 0) {
    saved_ = mode;
    mode.c_lflag &= ~(ICANON | ECHO);
    mode.c_cc[VSUSP] = _POSIX_VDISABLE;  // It would leave the shell on this screen.
    mode.c_cc[VMIN] = 1;
    tcsetattr(STDIN_FILENO, TCSANOW, &mode);
  }
  std::cout << kEnterScreen << std::flush;
}

Screen::~Screen() {
  std::cout << kLeaveScreen << std::flush;
  if (saved_) tcsetattr(STDIN_FILENO, TCSAFLUSH, &*saved_);
}

Room Screen::Size() {
  winsize size{};
  if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0 || size.ws_col == 0 || size.ws_row == 0) {
    return {.columns = 80, .lines = 24};
  }
  return {.columns = size.ws_col, .lines = size.ws_row};
}

void Screen::Show(const Lines& lines) {
  std::string text;
  for (size_t row = 0; row < Size().lines; ++row) {
    absl::StrAppend(&text, "\x1b[", row + 1, "H\x1b[K", row < lines.size() ? lines[row] : "");
  }
  std::cout << text << std::flush;
}

std::optional<char> Screen::AwaitKey(absl::Duration timeout) {
  pollfd input{.fd = saved_ ? STDIN_FILENO : -1, .events = POLLIN};
  if (poll(&input, 1, static_cast<int>(absl::ToInt64Milliseconds(timeout))) <= 0) return {};
  char key = 'q';  // If the terminal has gone.
  std::ignore = read(STDIN_FILENO, &key, 1);
  return key;
}

}  // namespace millrace::cli
