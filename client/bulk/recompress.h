// Rewrites what files store with another codec than their layout's.
//
// Compression changes the stored bytes, which a move between targets never does. So a client does
// it, as a compaction: writes that come meanwhile win.
#pragma once

#include <cstdint>

#include "client/files/data_path.h"

namespace millrace::client {

// Not thread-safe.
class Recompressor {
 public:
  Recompressor(const DataPath& path, Context& context, proto::Codec codec)
      : path_(path), context_(context), codec_(codec) {}

  // Takes the files of a scan's page that need it. It may keep some for later.
  absl::Status Add(const proto::TreePage& page);
  absl::Status Flush();

 private:
  bool Needs(const proto::Extent& extent) const;
  absl::Status AddFile(uint64_t inode);
  absl::Status AddExtent(const proto::Attr& file, const proto::Extent& extent,
                         const proto::BlobRecord& blob);

  const DataPath& path_;
  Context& context_;
  const proto::Codec codec_;
  uint64_t last_file_ = 0;
  proto::TreePage batch_;
  uint64_t batch_bytes_ = 0;
};

}  // namespace millrace::client
