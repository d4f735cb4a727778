// What follows from a blob's record: which chunks each target holds, and how safe they are.
#pragma once

#include <cstdint>
#include <set>
#include <utility>

#include "absl/functional/function_ref.h"
#include "proto/types.pb.h"

namespace millrace::metad {

using TargetSet = std::set<uint32_t>;
using BadCopies = std::set<std::pair<uint32_t, uint32_t>>;  // Chunk and target.

// The targets that are not to be counted on.
struct Absences {
  bool empty() const { return down.empty() && removed.empty(); }
  TargetSet Gone() const;  // Both down and removed.
  bool operator==(const Absences&) const = default;

  TargetSet down;
  TargetSet removed;  // One that is not down can still be read.
};

bool Names(const proto::BlobRecord& blob, uint32_t target);

proto::Share ShareOf(const proto::BlobRecord& blob, uint32_t target);
bool Covers(const proto::Share& share, uint32_t chunk);

struct Load {
  uint32_t chunks = 0;
  uint64_t bytes = 0;  // In whole frames, as they lie on a drive.
};
Load LoadOfColumn(const proto::BlobRecord& blob, uint32_t column);
Load LoadOn(const proto::BlobRecord& blob, uint32_t target);

// How many more losses the blob's weakest stripe survives. It is negative if that cannot be read.
int SpareOf(const proto::BlobRecord& blob, absl::FunctionRef<bool(uint32_t)> is_lost,
            const BadCopies& bad = {});
bool IsReadable(const proto::BlobRecord& blob, const TargetSet& down, const BadCopies& bad = {});

}  // namespace millrace::metad
