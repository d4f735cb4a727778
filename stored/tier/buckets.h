// The tiers that metad has told this target of. Their credentials are kept in memory only.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "absl/status/statusor.h"
#include "proto/tiers.pb.h"
#include "s3/tier_bucket.h"

namespace millrace::stored {

// While it lives, this thread's requests to S3 give up once `is_over` returns true.
class Interruption {
 public:
  explicit Interruption(std::function<bool()> is_over);
  Interruption(const Interruption&) = delete;
  Interruption& operator=(const Interruption&) = delete;
  ~Interruption();
};

// Thread-safe.
class Buckets {
 public:
  // A reader is waiting, so its requests bear less silence.
  enum class Use : uint8_t { kReads, kErrands };

  // `open` is for tests.
  explicit Buckets(std::string cluster, s3::TierBucket::Opener open = nullptr)
      : cluster_(std::move(cluster)), open_(std::move(open)) {}

  // It never waits for S3.
  void Follow(const proto::TierOrders& orders);
  uint64_t version() const;

  // EAGAIN if the tier is unknown. The first call may wait for credentials.
  absl::StatusOr<std::shared_ptr<s3::TierBucket>> Open(uint64_t tier, Use use);

 private:
  struct Known {
    proto::Tier tier;
    std::once_flag once;
    std::shared_ptr<s3::TierBucket> bucket;
  };

  std::unique_ptr<s3::Bucket> OpenAtS3(const s3::Bucket::Options& options);

  const std::string cluster_;
  const s3::TierBucket::Opener open_;
  std::once_flag library_once_;
  std::shared_ptr<const void> library_;

  mutable std::mutex mutex_;
  uint64_t version_ = 0;                                              // Guarded by mutex_.
  std::map<std::pair<uint64_t, Use>, std::shared_ptr<Known>> known_;  // Guarded by mutex_.
};

}  // namespace millrace::stored
