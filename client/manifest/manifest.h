// Reads the index of a manifest where it lies in memory. See docs/format-manifest.md.
//
// Opening reads only the footer. Every other byte is reached through Read, which verifies each
// block the first time that it is touched. Right checksums are not trusted either: whatever the
// bytes are, a call ends, with an answer or with EIO.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "client/manifest/format.h"
#include "client/metadata/node.h"

namespace millrace::client {

// Thread-safe. Entries are numbered from the root, which is 0.
class Manifest {
 public:
  // The entries of a directory, in order of name.
  struct Children {
    uint32_t begin = 0;
    uint32_t end = 0;
  };

  // Its views point into the index.
  struct Entry {
    std::string_view name;
    uint32_t parent = 0;    // The number of its directory, for DirectoryEntry.
    uint32_t identity = 0;  // An entry's number, the same for all names of one inode.
    // `inode` and `data_version` are those of the live file. `nlink` counts a file's names here.
    proto::Attr attr;
    std::vector<std::pair<std::string_view, std::string_view>> xattrs;  // In order of name.
    Children children;
    uint64_t extents_at = 0;
  };

  // `tail` ends as the manifest does.
  static absl::StatusOr<manifest_format::Footer> ParseFooter(std::string_view tail);

  // `index` must outlive it. `on_damage` is called whenever something is found to be wrong.
  static absl::StatusOr<std::unique_ptr<Manifest>> Open(std::string_view index,
                                                        std::function<void()> on_damage = nullptr);

  uint32_t entry_count() const { return footer_.entries; }
  uint32_t directory_count() const { return footer_.directories; }
  absl::StatusOr<Entry> Get(uint32_t number) const;
  absl::StatusOr<std::optional<uint32_t>> Find(Children children, std::string_view name) const;
  absl::StatusOr<uint32_t> DirectoryEntry(uint32_t directory) const;
  absl::StatusOr<std::string_view> NameOf(uint32_t entry) const;
  // Relative to the root, whose own is empty.
  absl::StatusOr<std::string> PathOf(uint32_t entry) const;

  // The regular files, in bytewise order of their paths. File gives an entry's number.
  uint32_t file_count() const { return footer_.files; }
  absl::StatusOr<uint32_t> File(uint64_t position) const;

  // All extents of a regular file. Those that were inline lie in the manifest itself, so they are
  // looked up in `manifest_extents`.
  absl::StatusOr<ExtentMapPtr> Extents(const Entry& entry, const ExtentMap& manifest_extents) const;

 private:
  // The start of an entry's record.
  struct Head {
    std::string_view name;
    uint32_t parent = 0;
    uint32_t link = 0;
    manifest_format::Fields rest;
  };

  Manifest(std::string_view index, const manifest_format::Footer& footer,
           std::function<void()> on_damage);

  absl::Status Damaged(std::string_view what) const;
  absl::StatusOr<std::string_view> Read(uint64_t offset, uint64_t size) const;
  absl::StatusOr<std::string_view> Record(uint64_t offset) const;
  template <typename Row>
  absl::StatusOr<Row> ReadRow(uint64_t table_at, uint32_t rows, uint64_t row) const;

  absl::StatusOr<Head> HeadOf(uint32_t entry, uint64_t* end = nullptr) const;
  absl::Status TakeTraits(uint64_t offset, Entry& entry) const;
  absl::Status TakeDirectory(manifest_format::Fields& fields, Entry& entry) const;
  absl::StatusOr<std::shared_ptr<const blob::Blob>> BlobAt(uint64_t offset) const;

  const std::string_view index_;
  const manifest_format::Footer footer_;
  const std::function<void()> on_damage_;
  mutable std::vector<std::atomic<uint64_t>> verified_;  // A bit for each block.
};

}  // namespace millrace::client
