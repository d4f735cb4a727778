// Turns the pages of a view into a manifest.
//
// Records are appended to the heap in the order of their arrival and never move. Only a small item
// for each is sorted at the end, so memory is little more than the index itself. Inline bytes pass
// straight through.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "client/manifest/format.h"
#include "proto/trees.pb.h"

namespace millrace::client {

// Does no I/O. The manifest is all that TakePacked gives, followed by what Finish gives.
class ManifestBuilder {
 public:
  // The first entry of the first page is the root, a directory.
  absl::Status Add(const proto::TreePage& page);

  std::string TakePacked() { return std::exchange(packed_, {}); }

  // Gives the index. `salt` should be random: it tells this manifest's blocks from any other's.
  absl::StatusOr<std::string> Finish(uint64_t salt) &&;

  uint64_t files() const { return files_; }  // Names of everything but directories.
  uint64_t bytes() const { return bytes_; }  // Of regular files, each inode once.

 private:
  static constexpr uint32_t kNone = UINT32_MAX;

  struct Item {
    uint64_t record = 0;
    uint32_t parent = 0;
    uint32_t directory = kNone;  // Its own number.
    uint32_t link = kNone;       // The row that it describes.
    bool regular = false;
  };

  struct Directory {
    uint32_t number = 0;
    uint32_t copies = 0;
    uint32_t stripe_width = 0;
    uint32_t chunk_size = 0;
    uint32_t data_shards = 0;
    uint32_t codec = 0;
  };

  // A clone's tiny files lie in the packed bytes, and a grant is for whole frames. So files share a
  // frame only if the same users may read them: their directory, mode, owner, group and ACL agree.
  using Readers = std::tuple<uint64_t, uint32_t, uint32_t, uint32_t, std::string>;

  // The last entry, which continuations may still add to.
  struct Pending {
    uint64_t inode = 0;
    uint64_t size = 0;
    bool described = false;  // Else it is a further name.
    uint64_t extent_count = 0;
    uint64_t mapped_bytes = 0;
    uint64_t end = 0;
    Readers readers = {};
  };

  void AddBlob(const proto::BlobRecord& blob);
  absl::Status AddName(const proto::TreeEntry& entry);
  void Describe(const proto::TreeEntry& entry, Directory inherited);
  uint64_t Traits(const proto::TreeEntry& entry, const Directory& layout);
  absl::Status AddExtents(const proto::TreeEntry& entry);
  void EndPackedFrame();
  void WritePending();

  std::string_view NameOf(const Item& item) const;
  absl::StatusOr<std::vector<manifest_format::DirectoryRow>> SortItems();
  std::vector<uint32_t> FilesByPath(const std::vector<manifest_format::DirectoryRow>& rows) const;

  std::string heap_;
  std::string packed_;
  uint64_t packed_size_ = 0;
  Readers packed_readers_;
  std::vector<Item> items_;
  std::vector<manifest_format::LinkRow> links_;
  uint64_t files_ = 0;
  uint64_t bytes_ = 0;

  absl::flat_hash_map<uint64_t, Directory> directories_;  // By inode.
  absl::flat_hash_map<uint64_t, uint32_t> link_rows_;     // By inode.
  absl::flat_hash_map<uint64_t, uint64_t> blob_records_;  // By id.
  absl::flat_hash_map<std::string, uint64_t> recent_traits_;
  uint64_t recent_traits_bytes_ = 0;

  Pending pending_;
  std::string head_;  // Empty if nothing is pending.
  std::string extents_;
  std::string scratch_;
};

}  // namespace millrace::client
