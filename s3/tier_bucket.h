// One cluster's objects in a tier, by their ids. Their keys are PREFIX/CLUSTER/ID.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/tier_object.h"
#include "proto/tiers.pb.h"
#include "s3/bucket.h"

namespace millrace::s3 {

// Thread-safe. Errors are those of Bucket, after a second of retries. They name the tier, and never
// its credentials.
class TierBucket {
 public:
  using Opener = std::function<std::unique_ptr<Bucket>(const Bucket::Options&)>;

  struct Options {
    std::string cluster;
    absl::Duration silence = absl::Seconds(30);
    std::function<bool()> interrupted = [] { return false; };
    Opener open = Bucket::Open;
  };

  // s3://bucket/prefix in the one spelling that tiers have. EINVAL if it is no such thing.
  static absl::StatusOr<std::string> CleanUrl(std::string_view url);

  TierBucket(const proto::Tier& tier, const Options& options);

  absl::Status Get(uint64_t object, uint64_t offset, std::span<char> bytes);
  // Stores it, and reads it back: EBADMSG if that gives other bytes.
  absl::Status Put(uint64_t object, std::span<char> bytes);
  absl::Status Delete(uint64_t object);  // It need not exist.

  struct Listing {
    std::vector<uint64_t> objects;  // Up to 1,000.
    std::string next_page;          // Empty after the last.
  };
  absl::StatusOr<Listing> List(const std::string& page);  // The first is the empty one.
  absl::StatusOr<std::vector<tier_object::Member>> ReadIndex(uint64_t object);

  std::string Label(uint64_t object) const;  // For messages.

 private:
  std::string KeyOf(uint64_t object) const;
  absl::Status Describe(const absl::Status& status, std::string_view context) const;

  const std::string label_;
  const Credentials credentials_;
  std::string prefix_;
  std::unique_ptr<Bucket> bucket_;
};

}  // namespace millrace::s3
