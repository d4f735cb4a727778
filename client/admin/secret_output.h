// Printing a file that holds a key or a token.
#pragma once

#include <sys/stat.h>
#include <unistd.h>

#include <iostream>
#include <string_view>

namespace millrace::admin {

// A shell's `>` makes a file that everybody may read, so this first takes that back.
inline void PrintSecret(std::string_view text) {
  if (struct stat output{}; fstat(STDOUT_FILENO, &output) == 0 && S_ISREG(output.st_mode)) {
    fchmod(STDOUT_FILENO, S_IRUSR | S_IWUSR);
  }
  std::cout << text;
}

}  // namespace millrace::admin
