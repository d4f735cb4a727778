// Working out where a blob lies from the chunks that targets hold.
//
// A restored backup has each blob's record as it was then. Since then the blob may have been moved,
// given other copies or columns, or cut anew. A chunk's number says how the blob was cut, so the
// chunks themselves are enough to write a new record.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>

#include "proto/types.pb.h"

namespace millrace::admin {

// What one target has of one blob.
struct Holding {
  std::set<uint32_t> chunks;
  uint32_t generation = 0;  // The highest of theirs.
};

// By target. Those that have nothing are included.
using Holdings = std::map<uint32_t, Holding>;

// A record under which the blob can be read and is better off than under `old`, if there is one.
// Copies that nobody has get a target all the same, for repair to fill, so plain copies are never
// fewer than `old` asks for.
std::optional<proto::BlobRecord> Relocate(const proto::BlobRecord& old, const Holdings& holdings);

}  // namespace millrace::admin
