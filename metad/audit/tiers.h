// The part of the audit that checks offloaded blobs against their objects, and those against their
// tiers.
#pragma once

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "metad/store/view.h"

namespace millrace::metad {

// Adds a line to `faults` for each rule that is broken. It fails if a record cannot be read.
absl::Status AuditTiers(const View& view, std::vector<std::string>& faults);

}  // namespace millrace::metad
