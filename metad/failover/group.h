// A group is what some batches come to, and takes effect whole or not at all. Each of its writes is
// the lengths of the key and of the value, in 4 little-endian bytes each, and then both. A delete
// has the length 2^32 - 1. Unlike a protobuf message, it is made and read without an allocation for
// each write.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "metad/store/journal.h"

namespace millrace::metad {

void AddToGroup(std::string_view key, const std::optional<std::string>& value, std::string& group);

// The last write of each key, in the keys' order. EBADMSG if a group is malformed.
absl::StatusOr<Batch> MergeGroups(std::span<const std::string> groups);

}  // namespace millrace::metad
