// Many small files, which cost one shared blob and one call to metad. Each appears under its name
// whole, with its attributes, and replaces what was there. Batches on several threads overlap.
#pragma once

#include <vector>

#include "client/bulk/pack.h"
#include "common/limits.h"

namespace millrace::client {

// Not thread-safe.
class ImportBatch {
 public:
  // A larger file gains little from sharing a blob.
  static constexpr uint64_t kLargestFile = 4 * kMiB;

  ImportBatch(const DataPath& path, Context& context, const proto::Layout& layout);

  // Whether another file with this layout may join.
  bool Accepts(const proto::Layout& layout) const;

  // Gives `file` contents, before it is added. One that is never added only wastes space.
  absl::Status Write(proto::TreeEntry& file, uint64_t offset, std::span<const char> bytes) {
    return pack_.Add(file, offset, bytes);
  }
  void Add(proto::TreeEntry file);

  // Ends the batch, and gives a result for each file that was added.
  std::vector<absl::StatusOr<InodeId>> Commit();

 private:
  absl::StatusOr<Answer> Send();

  Pack pack_;
  proto::Request request_;
  size_t request_bytes_ = 0;
  size_t extents_ = 0;
};

}  // namespace millrace::client
