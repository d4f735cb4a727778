// The blobs of a snapshot that have moved since its manifest was written.
#pragma once

#include <memory>
#include <shared_mutex>

#include "absl/container/flat_hash_map.h"
#include "client/metadata/node.h"
#include "client/metadata/session.h"

namespace millrace::client {

// Thread-safe.
class MovedBlobs {
 public:
  // The same map with the newest records that are known.
  ExtentMapPtr Update(ExtentMapPtr map) const;

  // Asks metad about the map's blobs from `offset` on, and gives whether they all still exist. It
  // asks about their neighbours too: what was written together is read and moved together.
  absl::StatusOr<bool> Fetch(Session& session, Patience& patience, const ExtentMap& map,
                             uint64_t offset);

 private:
  mutable std::shared_mutex mutex_;
  absl::flat_hash_map<BlobId, std::shared_ptr<const blob::Blob>> blobs_;  // Guarded by mutex_.
};

}  // namespace millrace::client
