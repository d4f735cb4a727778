#include "metad/tiers/blob_walk.h"

#include <sys/stat.h>

#include <algorithm>
#include <string>

#include "common/error.h"
#include "metad/trees/snapshot_table.h"

namespace millrace::metad {

absl::StatusOr<BlobWalk::Page> BlobWalk::Next() {
  if (!snapshots_.empty()) return NextHolds();
  const proto::Credentials root;
  proto::TreePage scanned;
  if (std::exchange(has_begun_, true)) {
    RETURN_IF_ERROR(ScanPage(*view_, root, position_, scanned));
  } else {
    RETURN_IF_ERROR(ScanTop(*view_, root, top_, position_, scanned));
    if (scanned.entries(0).attr().nlink() == 0) return Error(ESTALE);
  }
  Page page;
  for (const proto::TreeEntry& entry : scanned.entries()) RETURN_IF_ERROR(Take(entry, page));
  std::ranges::sort(page.blobs);
  page.blobs.erase(std::ranges::unique(page.blobs).begin(), page.blobs.end());
  return page;
}

absl::Status BlobWalk::Take(const proto::TreeEntry& entry, Page& page) {
  const proto::Attr& attr = entry.attr();
  if (!entry.continuation()) {
    skipping_ = excluded_.contains(attr.inode()) || excluded_.contains(entry.directory());
  }
  if (skipping_) {
    if (S_ISDIR(attr.mode())) excluded_.insert(attr.inode());
    return absl::OkStatus();
  }
  for (const proto::Extent& extent : entry.extents()) {
    if (extent.blob() != 0) page.blobs.push_back(extent.blob());
  }
  if (attr.snapshot_count() == 0) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::vector<proto::Snapshot> snapshots, LoadSnapshots(*view_, attr));
  for (const proto::Snapshot& snapshot : snapshots) snapshots_.push_back(snapshot.id());
  return absl::OkStatus();
}

absl::StatusOr<BlobWalk::Page> BlobWalk::NextHolds() {
  proto::HoldList list;
  ASSIGN_OR_RETURN(const std::string key,
                   FindHoldList(*view_, snapshots_.front(), next_hold_, list));
  if (key.empty()) snapshots_.pop_front();
  next_hold_ = key.empty() ? 0 : KeyNumber(key, 1) + 1;
  return Page{.blobs = {list.blobs().begin(), list.blobs().end()}, .of_snapshot = true};
}

}  // namespace millrace::metad
