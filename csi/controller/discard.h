// Removing a tree of any size, with the snapshots that its users have made.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "millrace/client.h"

namespace millrace::csi {

// metad frees it in the background. It passes through the directory `trash`, which is gone at the
// end. Call it again after a failure: `tree` need not exist.
absl::Status DiscardTree(const Client& client, const std::string& tree, const std::string& trash);

// Success in place of the error `code`.
inline absl::Status Ignoring(int code, const absl::Status& status) {
  return ErrnoOf(status) == code ? absl::OkStatus() : status;
}

}  // namespace millrace::csi
