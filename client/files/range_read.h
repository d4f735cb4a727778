// One attempt at reading ranges of files whose extents are known.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "client/cache/stored_read.h"
#include "client/metadata/node.h"

namespace millrace::client {

// Bytes of a file, where they already lie in memory.
struct Bytes {
  void CopyTo(char* destination) const;

  std::vector<std::span<const char>> pieces;
  size_t size = 0;
  std::vector<std::shared_ptr<const void>> owners;  // They keep the pieces alive.
};

struct FileRange {
  uint64_t end() const { return offset + length; }

  // The compressed bytes that a read of it holds beside the plain ones. For a short range they are
  // the greater part.
  uint64_t EncodedBytes() const;

  ExtentMapPtr map;  // It covers the range.
  uint64_t offset = 0;
  uint64_t length = 0;
};

// Thread-safe.
class RangeRead {
 public:
  // Starts the requests, without waiting.
  RangeRead(blob::Targets& targets, std::vector<FileRange> ranges, int attempt = 0,
            cache::NodeCache* cache = nullptr);

  absl::Status Await(Patience& patience) const;

  // As in blob::Read.
  bool AwaitFor(absl::Duration limit) const { return read_ == nullptr || read_->AwaitFor(limit); }
  size_t Hedge() const { return read_ == nullptr ? 0 : read_->Hedge(); }

  // After Await: appends [from, to), which lies in the range `index`, to `bytes`. Errors are those
  // of blob::Read::Collect, and leave some of it appended.
  absl::Status Collect(size_t index, uint64_t from, uint64_t to, Bytes& bytes) const;

  const FileRange& range(size_t index) const { return ranges_[index]; }

 private:
  // A blob range with compressed segments. It is decoded whole, when it is first collected.
  struct Decoding {
    SegmentTable slice;
    ByteRange plain;
    std::once_flag once;
    absl::Status status;
    std::shared_ptr<char[]> bytes;
  };

  // Appends the plain bytes of a blob range to `pieces`, and their owner to `bytes`.
  absl::Status CollectPlain(size_t blob_range, std::vector<std::span<const char>>& pieces,
                            Bytes& bytes) const;

  std::vector<FileRange> ranges_;
  std::vector<size_t> first_blob_range_;     // Of each file range.
  std::shared_ptr<cache::StoredRead> read_;  // Null if no range touches a blob.
  absl::flat_hash_map<size_t, std::unique_ptr<Decoding>> decodings_;  // By blob range.
};

}  // namespace millrace::client
