#include <sys/stat.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "client/snapshots/inode_numbers.h"
#include "client/trees/operations.h"
#include "client/trees/tree_source.h"
#include "common/error.h"

namespace millrace::client {

namespace {

class BlobLister {
 public:
  BlobLister(FileSystem& files, Context& context, const OnProgress& progress)
      : files_(files), context_(context), progress_(progress) {}

  absl::StatusOr<std::vector<uint64_t>> Run(InodeId root) && {
    if (IsFrozen(root)) {
      ASSIGN_OR_RETURN(auto tree, files_.snapshots().Open(context_, root));
      SnapshotSource source(std::move(tree), EntryOf(root));
      RETURN_IF_ERROR(Add(source));
    } else if (IsSnapshotList(root)) {
      with_snapshots_.push_back(DirectoryOf(root));
    } else {
      ASSIGN_OR_RETURN(const auto view,
                       ViewSource::Open(files_.data_path().metadata, context_, root));
      RETURN_IF_ERROR(Add(*view));
    }
    for (const InodeId directory : std::exchange(with_snapshots_, {})) {
      RETURN_IF_ERROR(AddSnapshots(directory));
    }
    return std::move(blobs_);
  }

 private:
  absl::Status Add(TreeSource& source) {
    RETURN_IF_ERROR(source.ForEachPage(context_, [&](const proto::TreePage& page) {
      for (const proto::TreeEntry& entry : page.entries()) Add(entry);
      if (progress_) progress_(count_, bytes_);
      context_.patience.NoteProgress();
      return absl::OkStatus();
    }));
    std::ranges::sort(blobs_);
    blobs_.erase(std::ranges::unique(blobs_).begin(), blobs_.end());
    return absl::OkStatus();
  }

  void Add(const proto::TreeEntry& entry) {
    if (!entry.continuation() && S_ISREG(entry.attr().mode())) ++count_;
    if (entry.attr().snapshot_count() != 0) with_snapshots_.emplace_back(entry.attr().inode());
    for (const proto::Extent& extent : entry.extents()) {
      bytes_ += extent.length();
      if (extent.blob() != 0 && (blobs_.empty() || blobs_.back() != extent.blob())) {
        blobs_.push_back(extent.blob());
      }
    }
  }

  // ESTALE means that the directory or the snapshot has been deleted meanwhile.
  absl::Status AddSnapshots(InodeId directory) {
    const absl::StatusOr<SnapshotListPtr> list = files_.snapshots().List(context_, directory);
    if (ErrnoOf(list.status()) == ESTALE) return absl::OkStatus();
    RETURN_IF_ERROR(list.status());
    for (const proto::Snapshot& snapshot : (*list)->snapshots) {
      auto tree = files_.snapshots().Open(context_, snapshot);
      if (ErrnoOf(tree.status()) == ESTALE) continue;
      RETURN_IF_ERROR(tree.status());
      SnapshotSource source(*std::move(tree), 0);
      RETURN_IF_ERROR(Add(source));
    }
    return absl::OkStatus();
  }

  FileSystem& files_;
  Context& context_;
  const OnProgress& progress_;
  std::vector<uint64_t> blobs_;
  std::vector<InodeId> with_snapshots_;
  uint64_t count_ = 0;
  uint64_t bytes_ = 0;
};

}  // namespace

absl::StatusOr<std::vector<uint64_t>> ListBlobs(FileSystem& files, Context& context, InodeId root,
                                                const OnProgress& progress) {
  return BlobLister(files, context, progress).Run(root);
}

}  // namespace millrace::client
