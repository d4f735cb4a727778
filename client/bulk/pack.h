// The contents of many small files, written into one shared blob.
//
// Each file starts a new frame, so that reading it fetches and checks no other's bytes. A file that
// would leave most of its frame empty is kept inline instead; so a new pack is more than half
// alive, and never a candidate for rewriting.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "blob/encoder.h"
#include "client/files/data_path.h"

namespace millrace::client {

using TreeEntries = google::protobuf::RepeatedPtrField<proto::TreeEntry>;
using NewBlobs = google::protobuf::RepeatedPtrField<proto::NewBlob>;

// Not thread-safe. After a failure, every call fails.
class Pack {
 public:
  Pack(const DataPath& path, Context& context, const proto::Layout& layout);

  // Adds to the file's extents, in order. They mean nothing until Finish.
  absl::Status Add(proto::TreeEntry& file, uint64_t offset, std::span<const char> bytes);

  // Returns when all is durable. Commit or Abandon must follow.
  absl::Status Finish(TreeEntries& files, NewBlobs& blobs);

  // Makes the call that has what Finish gave. If metad refuses it, the blobs are given back.
  absl::StatusOr<Answer> Commit(proto::Request request);
  void Abandon();

  const proto::Layout& layout() const { return layout_; }
  uint64_t size() const { return writer_.size(); }

 private:
  absl::Status Append(std::span<const char> bytes);

  Metadata& metadata_;
  JobMeter& job_;
  Context& context_;
  const proto::Layout layout_;
  const uint64_t registration_;
  const std::unique_ptr<blob::Allocator> allocator_;
  blob::Encoder writer_;
  std::vector<BlobId> finished_;
  absl::Status failure_;
};

}  // namespace millrace::client
