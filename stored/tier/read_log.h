// What metad is to hear of this target's reads, and what it has answered about them.
#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <map>
#include <mutex>
#include <span>
#include <string>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "common/ids.h"
#include "proto/tiers.pb.h"

namespace millrace::stored {

// Thread-safe. What goes beyond its bounds is dropped, and noted at the blob's next read.
class ReadLog {
 public:
  // Only policies want to know of reads.
  bool wants_reads() const { return period_seconds_.load(std::memory_order_relaxed) != 0; }
  void NoteReads(std::span<const BlobId> blobs);

  void NoteFetch(BlobId blob, uint64_t object);
  // Whether metad has said that the blob is no longer to be read from that object.
  bool HasDeparted(BlobId blob, uint64_t object) const;

  void NoteContact(uint64_t tier, const absl::Status& outcome);
  // Only metad can tell whether the object is lost, or the reader's record old.
  void NoteMissing(BlobId blob, const proto::TierPlace& place, const absl::Status& outcome);

  void Take(absl::Time now, proto::TierReport& report);
  void PutBack(const proto::TierReport& report);  // metad did not get it.
  void Follow(const proto::TierOrders& orders);

 private:
  using Places = absl::flat_hash_set<std::pair<uint64_t, uint64_t>>;  // Blob and object.

  std::atomic<uint32_t> period_seconds_ = 0;

  mutable std::mutex mutex_;  // Guards all below.
  absl::flat_hash_set<BlobId> read_in_period_;
  absl::Time period_began_ = absl::InfinitePast();
  std::deque<uint64_t> unreported_;
  Places fetched_;
  Places departed_;
  uint64_t tiers_version_ = 0;
  std::map<uint64_t, std::string> failures_;                // By tier. Empty if there was none.
  std::map<uint64_t, proto::TierReport::Contact> missing_;  // By tier.
};

}  // namespace millrace::stored
