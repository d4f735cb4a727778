// The part of the audit that checks each directory's usage against what lies in it.
#pragma once

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "metad/store/view.h"

namespace millrace::metad {

// Adds a line to `faults` for each rule that is broken. It fails if a record cannot be read.
absl::Status AuditUsage(const View& view, std::vector<std::string>& faults);

}  // namespace millrace::metad
