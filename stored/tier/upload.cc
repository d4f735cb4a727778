#include "stored/tier/upload.h"

#include <algorithm>
#include <memory>
#include <string>

#include "blob/read.h"
#include "common/error.h"
#include "common/limits.h"
#include "common/patience.h"
#include "common/tier_object.h"

namespace millrace::stored {
namespace {

constexpr uint64_t kUploadStepBytes = 8 * kMiB;
constexpr int kUploadAttempt = 1;  // As for a move.

// In the order of the object, and in groups that are read together.
absl::StatusOr<std::vector<std::vector<blob::Range>>> StepsOf(const proto::UploadOrder& order) {
  std::vector<std::vector<blob::Range>> steps;
  uint64_t room = 0;
  for (const proto::BlobRecord& record : order.blobs()) {
    ASSIGN_OR_RETURN(blob::Blob parsed, blob::Blob::FromProto(record));
    const auto blob = std::make_shared<const blob::Blob>(std::move(parsed));
    for (uint64_t offset = 0; offset < blob->size; offset += blob->chunk_size) {
      const uint64_t length = std::min<uint64_t>(blob->chunk_size, blob->size - offset);
      if (length > room) {
        steps.emplace_back();
        room = kUploadStepBytes;
      }
      steps.back().push_back({.blob = blob, .offset = offset, .length = length});
      room -= length;
    }
  }
  return steps;
}

}  // namespace

absl::Status Upload(const proto::UploadOrder& order, blob::Targets& targets, s3::TierBucket& bucket,
                    const std::function<bool()>& is_over, std::vector<uint64_t>& unreadable) {
  std::vector<tier_object::Member> members;
  for (const proto::BlobRecord& blob : order.blobs()) {
    members.push_back({.blob = BlobId(blob.id()), .size = blob.size()});
  }
  if (!tier_object::Fit(members)) return Error(EINVAL, "the order's blobs do not fit one object");
  ASSIGN_OR_RETURN(const auto steps, StepsOf(order));
  std::string object = tier_object::EncodeIndex(members);
  object.reserve(tier_object::Offsets(members).back());

  absl::Status failure;
  for (const std::vector<blob::Range>& ranges : steps) {
    if (is_over()) return Error(ECANCELED);
    if (!failure.ok() && ranges.back().blob->id.value() == unreadable.back()) continue;
    const auto read = blob::Read::Start(targets, ranges, kUploadAttempt);
    Patience patience(absl::InfiniteDuration(), is_over);  // Each call to a target has its own.
    RETURN_IF_ERROR(read->Await(patience));
    for (size_t i = 0; i < ranges.size(); ++i) {
      const BlobId id = ranges[i].blob->id;
      const absl::StatusOr<fabric::Slice> bytes = read->SliceOf(i);
      if (bytes.ok()) {
        tier_object::AppendFrames(id, ranges[i].offset, bytes->bytes(), object);
      } else if (failure.ok() || unreadable.back() != id.value()) {
        unreadable.push_back(id.value());
        failure.Update(bytes.status());
      }
    }
  }
  RETURN_IF_ERROR(failure);
  return bucket.Put(order.object(), object);
}

}  // namespace millrace::stored
