// A committed blob's record, as it lies in the store.
#pragma once

#include <algorithm>
#include <string>

#include "common/ids.h"
#include "common/stripes.h"
#include "metad/store/view.h"
#include "proto/metad_store.pb.h"

namespace millrace::metad {

// EIO unless the record is well formed. False if there is none.
inline absl::StatusOr<bool> FindBlob(const View& view, BlobId id, proto::StoredBlob& blob) {
  const std::string key = Key(Table::kBlobs, id);
  ASSIGN_OR_RETURN(const bool found, view.Find(key, blob));
  if (found && (blob.record().id() != id.value() || !IsWellFormed(blob.record()))) {
    return Damaged(key);
  }
  return found;
}

// The highest that it has had, or that a move has tried to give it.
inline uint32_t LastGeneration(const proto::StoredBlob& blob) {
  return std::max(blob.record().generation(), blob.last_generation());
}

}  // namespace millrace::metad
