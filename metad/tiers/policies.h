// Offloads what nobody reads, and recalls what somebody does.
//
// Each policy's tree is walked again and again. A walk stamps the blobs that it meets for the first
// time, and wishes those offloaded whose stamp is old. Targets report which blobs clients read, and
// that renews the stamps. So readers make no call for it, and those that make no calls at all, as
// the loader does, count like any other.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "common/clock.h"
#include "metad/tiers/blob_walk.h"
#include "metad/tiers/offloader.h"

namespace millrace::metad {

// Not thread-safe.
class Policies {
 public:
  Policies(Store& store, const Clock& wall, const AwakeClock& clock, BlobTable& blobs,
           Offloader& offloader)
      : store_(store), wall_(wall), clock_(clock), blobs_(blobs), offloader_(offloader) {}

  absl::Status Load();

  // One without a tier ends the inode's policy.
  absl::Status Set(proto::TierPolicy policy);
  std::vector<proto::TierPolicy> Of(uint64_t tier) const;

  // Does a bounded piece of work, and returns whether there is more.
  absl::StatusOr<bool> Step();
  bool is_walking() const { return walk_.has_value(); }

  // How late a read may be reported. 0 if reads are of no interest.
  uint32_t read_period_seconds() const;
  absl::Status NoteReads(std::span<const uint64_t> blobs);

 private:
  struct Policy {
    proto::TierPolicy record;
    absl::Duration next_walk;
  };
  struct Walk {
    uint64_t inode = 0;
    absl::Duration began;
    BlobWalk blobs;
  };

  uint64_t NowSeconds() const;
  bool IsStamped(const proto::StoredBlob& blob) const;
  void BeginWalk();
  absl::Status ContinueWalk(const proto::TierPolicy& policy, BlobWalk& walk);
  absl::Status NoteRead(Transaction& transaction, proto::StoredBlob& blob);
  absl::Status End(uint64_t inode);

  Store& store_;
  const Clock& wall_;
  const AwakeClock& clock_;
  BlobTable& blobs_;
  Offloader& offloader_;

  std::map<uint64_t, Policy> policies_;  // By inode.
  std::optional<Walk> walk_;
};

}  // namespace millrace::metad
