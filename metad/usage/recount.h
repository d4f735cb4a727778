#pragma once

#include "absl/status/status.h"
#include "metad/store/store.h"

namespace millrace::metad {

// Makes all accounts anew from the inodes, for a store that was changed without keeping them.
// Nothing else may be using the store. Its memory grows with the number of directories. If it is
// cut short, run it again.
absl::Status Recount(Store& store);

}  // namespace millrace::metad
