// Carries out one upload: reads its blobs, verifying or reconstructing as any reader does, puts
// them into the object, and reads that back. Doing it twice does no harm.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "absl/status/status.h"
#include "blob/targets.h"
#include "proto/tiers.pb.h"
#include "s3/tier_bucket.h"

namespace millrace::stored {

// If it fails because blobs cannot be read, `unreadable` names them.
absl::Status Upload(const proto::UploadOrder& order, blob::Targets& targets, s3::TierBucket& bucket,
                    const std::function<bool()>& is_over, std::vector<uint64_t>& unreadable);

}  // namespace millrace::stored
