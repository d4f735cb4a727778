// Whom a target serves: see common/trust/signer.h.
#pragma once

#include <memory>
#include <shared_mutex>
#include <span>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "common/trust/signer.h"

namespace millrace::proto {
class ChunkRequest;
}

namespace millrace::stored {

// Thread-safe.
class Gate {
 public:
  // Without a signer it lets everybody through.
  explicit Gate(std::shared_ptr<const Signer> signer = nullptr) : signer_(std::move(signer)) {}

  const std::shared_ptr<const Signer>& signer() const { return signer_; }

  // EACCES unless the pass is in force and every grant is genuine. Whether a grant reaches as far
  // as its range is for the reader to check, who knows which bytes the chunk holds.
  absl::Status Admit(const proto::ChunkRequest& request) const;

  uint64_t revocations_version() const;
  void SetRevoked(uint64_t version, std::span<const uint64_t> serials);

 private:
  absl::Status CheckPass(const proto::Pass& pass) const;

  const std::shared_ptr<const Signer> signer_;

  mutable std::shared_mutex mutex_;
  absl::flat_hash_set<uint64_t> revoked_;  // Guarded by mutex_.
  uint64_t version_ = 0;                   // Guarded by mutex_.
};

}  // namespace millrace::stored
