#include "client/snapshots/moved_blobs.h"

#include <set>

#include "common/error.h"

namespace millrace::client {
namespace {

constexpr size_t kMaxBlobsAsked = 2048;
constexpr uint64_t kNeighbours = 256;
constexpr size_t kMaxMovedBlobs = 1 << 22;

}  // namespace

ExtentMapPtr MovedBlobs::Update(ExtentMapPtr map) const {
  const std::shared_lock lock(mutex_);
  if (blobs_.empty()) return map;
  std::shared_ptr<ExtentMap> updated;
  for (size_t i = 0; i < map->extents.size(); ++i) {
    const blob::Blob* const old = map->extents[i].blob.get();
    const auto known = old == nullptr ? blobs_.end() : blobs_.find(old->id);
    if (known == blobs_.end() || known->second->size != old->size) continue;
    if (updated == nullptr) updated = std::make_shared<ExtentMap>(*map);
    updated->extents[i].blob = known->second;
  }
  return updated != nullptr ? updated : map;
}

absl::StatusOr<bool> MovedBlobs::Fetch(Session& session, Patience& patience, const ExtentMap& map,
                                       uint64_t offset) {
  std::set<uint64_t> needed;
  for (const Extent& extent : map.Overlapping(offset, map.end)) {
    if (extent.blob != nullptr && needed.size() < kMaxBlobsAsked)
      needed.insert(extent.blob->id.value());
  }
  if (needed.empty()) return true;
  std::set<uint64_t> asked = needed;
  for (uint64_t i = 0; i < kNeighbours; ++i)
    asked.insert(RoundDown(*needed.begin(), kNeighbours) + i);
  proto::Request request;
  request.mutable_get_blobs()->mutable_blobs()->Assign(asked.begin(), asked.end());
  ASSIGN_OR_RETURN(const Answer answer, session.Ask(std::move(request), patience));

  const std::scoped_lock lock(mutex_);
  if (blobs_.size() > kMaxMovedBlobs) blobs_.clear();
  for (const proto::BlobRecord& record : answer.response.blobs()) {
    needed.erase(record.id());
    if (record.generation() == 1) continue;
    ASSIGN_OR_RETURN(blob::Blob blob, blob::Blob::FromProto(record));
    // Another thread may have asked later, and got here sooner.
    std::shared_ptr<const blob::Blob>& known = blobs_[blob.id];
    if (known == nullptr || known->generation < blob.generation)
      known = std::make_shared<const blob::Blob>(std::move(blob));
  }
  return needed.empty();
}

}  // namespace millrace::client
