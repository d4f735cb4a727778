// Work on whole trees. A snapshot or a clone is built as an unnamed inode, which one last call
// publishes, so a client or a metad that dies on the way leaves the old state. ESTALE means that
// what was being read or built has gone, as a view does when metad restarts: nothing is published.
#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "client/file_system.h"
#include "millrace/snapshot.h"

namespace millrace::client {

// `description` has the directory, name, author and message.
absl::StatusOr<proto::Snapshot> CreateSnapshot(FileSystem& files, Context& context,
                                               proto::Snapshot description,
                                               const OnProgress& progress);

// `source` is live or frozen. Without a name, the copy replaces what `directory` holds.
absl::Status CloneTree(FileSystem& files, Context& context, InodeId source, InodeId directory,
                       std::string_view name, const OnProgress& progress);

// It works in place, so a failure may leave part of the tree changed.
absl::Status ApplyLayout(FileSystem& files, Context& context, InodeId root,
                         const proto::Layout& layout, const OnProgress& progress);

// The blobs that a frozen tree uses, or a live one and its snapshots, in ascending order.
absl::StatusOr<std::vector<uint64_t>> ListBlobs(FileSystem& files, Context& context, InodeId root,
                                                const OnProgress& progress);

absl::Status DiffTrees(Context& context, FrozenTree& from, FrozenTree& to,
                       const std::function<bool(const Difference&)>& visit);

}  // namespace millrace::client
