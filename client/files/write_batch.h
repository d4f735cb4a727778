// The writes to one file that will be committed together.
//
// Their bytes form one stream, in the order in which they were written and whatever their offsets,
// so random writes make a blob as large as sequential ones do. A stream that stays tiny never
// becomes a blob: it goes inline, in the commit itself.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "blob/encoder.h"
#include "client/files/data_path.h"

namespace millrace::client {

// Not thread-safe.
class WriteBatch {
 public:
  // In a batch of appends, offsets count from the end of the file.
  WriteBatch(const DataPath& path, const Context& context, const proto::Attr& file, bool append,
             uint64_t registration);

  // Whether a write of this kind and size may join.
  bool Accepts(bool append, size_t size) const;

  // After EINTR the write is not part of the batch, and the batch can go on.
  absl::Status Add(uint64_t offset, std::span<const char> bytes, Patience& patience);

  // Returns when all the bytes are durable. After EINTR it can be called again.
  absl::Status Finish(Patience& patience);

  // Gives the commit, once. If storing has failed, it holds the writes that came before the
  // failure, and never part of an append. It is empty if there are none.
  std::optional<proto::Request> TakeCommit();

  // The commit has failed, so its blobs are given back. That is harmless if it did take effect.
  void Abandon();

  uint64_t bytes_added() const { return bytes_added_; }
  uint64_t registration() const { return registration_; }

 private:
  // Writes that are next to each other both in the file and in the stream.
  struct Run {
    uint64_t offset = 0;
    uint64_t stream_offset = 0;
    uint64_t length = 0;
  };

  uint64_t StreamSize() const { return writer_ ? writer_->size() : inline_.size(); }
  void ListBlobExtents(proto::Commit& commit);

  const DataPath& path_;
  const proto::Layout layout_;
  const bool append_;
  const uint64_t registration_;
  proto::Request request_;

  std::vector<Run> runs_;
  uint64_t bytes_added_ = 0;
  std::vector<BlobId> committing_;
  std::string inline_;  // The stream, until it outgrows this and moves into writer_.
  std::unique_ptr<blob::Allocator> allocator_;
  std::optional<blob::Encoder> writer_;
};

}  // namespace millrace::client
