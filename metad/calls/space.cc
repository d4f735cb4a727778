#include <algorithm>
#include <cstdint>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "common/error.h"
#include "common/stripes.h"
#include "metad/calls/call.h"
#include "metad/calls/quotas.h"

namespace millrace::metad {
namespace {

constexpr uint32_t kMaxAllocations = 256;

// A file leaves OpenFiles only after its orders are queued, so asking in this order misses none.
bool SpaceIsOnItsWay(Call& call) {
  if (!call.tables.discards.empty() || call.tables.open_files.SpaceIsOnItsWay() ||
      call.tables.snapshots.IsDroppingHolds() ||
      call.tables.blobs.HasDeferredReleases(call.transaction)) {
    return true;
  }
  return std::ranges::any_of(call.tables.targets.All(), [&](const Target& target) {
    return target.up && call.tables.targets.MayDeleteOn(target.id()) &&
           call.tables.blobs.orders().HasOrdersFor(call.transaction, target.id());
  });
}

}  // namespace

absl::Status Perform(Call& call, const proto::Allocate& request) {
  TargetTable& targets = call.tables.targets;
  const uint32_t count = std::clamp(request.count(), 1U, kMaxAllocations);
  // A drain that looks at the allocations must find every one that was placed before it began.
  call.transaction.LockBlobs();
  auto blobs = targets.Place(request, count);
  if (ErrnoOf(blobs.status()) == ENOSPC &&
      TargetsNeeded(request.layout()) <= targets.active_count()) {
    if (SpaceIsOnItsWay(call)) {
      return Error(EINPROGRESS, absl::StrCat(blobs.status().message(),
                                             ". The space of deleted files is on its way back"));
    }
    blobs = targets.Place(request, count);  // The last of it may have arrived just now.
  }
  RETURN_IF_ERROR(blobs.status());
  RETURN_IF_ERROR(call.tables.blobs.Allocate(call.transaction, call.client, *blobs));
  for (proto::BlobRecord& blob : *blobs) *call.response.add_allocated() = std::move(blob);
  return absl::OkStatus();
}

absl::Status Perform(Call& call, const proto::Abandon& request) {
  call.tables.blobs.Abandon(call.transaction, call.client, request);
  return absl::OkStatus();
}

absl::Status Perform(Call& call, const proto::ReportBadChunk& request) {
  if (const Signer* const signer = call.tables.signer;
      signer != nullptr &&
      !signer->IsGenuine(BlobId(request.blob()), Grant::FromProto(request.grant()))) {
    return Error(EACCES, "only a blob's readers may report it");
  }
  return call.tables.blobs.census()
      .NoteBadCopy(call.transaction, BlobId(request.blob()), request.chunk(),
                   TargetId(request.target()))
      .status();
}

absl::Status Perform(Call& call, const proto::GetSpace& request) {
  proto::Space& space = *call.response.mutable_space();
  for (const Target& target : call.tables.targets.All()) {
    if (target.is_removed()) continue;
    // The free space of a target that is down or leaving is of no use.
    const uint64_t used = target.record.used_bytes();
    space.set_used_bytes(space.used_bytes() + used);
    space.set_capacity_bytes(space.capacity_bytes() + used +
                             (target.up && target.is_active() ? target.free_bytes() : 0));
  }
  space.set_inodes(call.tables.store.inode_count());
  if (request.directory() == 0) return absl::OkStatus();
  return FindTightestQuota(call, InodeId(request.directory()), *call.response.mutable_quota());
}

}  // namespace millrace::metad
