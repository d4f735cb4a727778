// The plain values of the SDK.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"

namespace millrace {

enum class Codec : uint8_t { kNone, kZstd };

// How a file's data is stored. New files and directories inherit their parent's.
struct Layout {
  uint32_t copies = 0;
  uint32_t stripe_width = 0;  // How many targets take turns. 0 means all of them, up to 8.
  uint32_t chunk_size = 0;    // A power of two, from 64 KiB to 4 MiB.
  // K of an erasure code, or 0 for none. The code has `copies - 1` parity shards, so 4+2 is
  // {.copies = 3, .data_shards = 4}. Data of a single chunk or less is stored as copies.
  uint32_t data_shards = 0;
  Codec codec = Codec::kNone;  // Data that does not shrink is stored as it is.

  bool operator==(const Layout&) const = default;
};

struct FileInfo {
  uint64_t inode = 0;
  uint32_t mode = 0;  // As st_mode, with the type bits.
  uint32_t links = 0;
  uint32_t uid = 0;
  uint32_t gid = 0;
  uint64_t size = 0;  // Of a directory, the number of entries.
  absl::Time accessed;
  absl::Time modified;
  absl::Time changed;
  Layout layout;
};

struct DirectoryEntry {
  std::string name;
  FileInfo info;
};

// A range of a file, for Client::ReadMany.
struct ReadRequest {
  std::string path;
  uint64_t offset = 0;
  std::optional<uint64_t> length;  // By default, to the end of the file.
  bool follow_link = true;         // Otherwise a path that ends in a symbolic link gives ELOOP.
};

// What the tree under a directory holds, and the directory's own limits.
struct Quota {
  uint64_t used_bytes = 0;  // Without holes or redundancy. A file with several names counts once.
  uint64_t used_files = 0;  // Of every type, but not the directory itself.
  std::optional<uint64_t> limit_bytes;
  std::optional<uint64_t> limit_files;
};

// A limit that is left out stays as it is, and 0 removes one.
struct QuotaChange {
  std::optional<uint64_t> bytes;
  std::optional<uint64_t> files;
};

// Where the bytes of a file are.
struct Placement {
  struct Share {
    uint32_t target = 0;
    std::string name;
    std::string host;
    bool up = false;
    uint64_t bytes = 0;  // Of the file. Each copy counts.
  };
  std::vector<Share> targets;                    // In order of id.
  uint64_t inline_bytes = 0;                     // These are kept by metad.
  std::map<uint64_t, uint64_t> offloaded_bytes;  // By the id of their tier.
};

}  // namespace millrace
