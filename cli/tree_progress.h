#pragma once

#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "cli/terminal.h"
#include "common/text.h"
#include "millrace/snapshot.h"

namespace millrace::cli {

// Shows how far work on a tree of unknown size has got, if standard error is a terminal.
class TreeProgress {
 public:
  explicit TreeProgress(std::string label) : label_(std::move(label)) {}

  OnProgress Callback() {
    return [this](uint64_t files, uint64_t bytes) {
      line_.Show(absl::StrCat(label_, ": ", Count(files, "file"), ", ", FormatSize(bytes)));
    };
  }

 private:
  const std::string label_;
  StatusLine line_;
};

}  // namespace millrace::cli
