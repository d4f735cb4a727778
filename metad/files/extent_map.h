// A file's map from byte ranges to ranges of blobs, or to the bytes themselves.
//
// Each extent is a key of its own, so an edit costs what it changes. Extents never overlap, and all
// end within the file. Each is stamped with a data_version after which none of its bytes changed,
// which is how a compaction tells what it may replace. A file that starts with one extent in a blob
// keeps that in its inode instead, until its next edit.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>

#include "common/ids.h"
#include "metad/store/transaction.h"

namespace millrace::metad {

// With no more than this, the inode lists where they begin and its node carries them all.
inline constexpr uint64_t kFewExtents = 4;

struct Extent {
  uint64_t end() const { return offset + length; }

  // The part that lies in [from, to), which must not be empty.
  Extent Slice(uint64_t from, uint64_t to) const;

  uint64_t offset = 0;
  uint64_t length = 0;
  BlobId blob;  // 0 if the bytes are in `data`.
  uint64_t blob_offset = 0;
  std::string data;
  uint64_t data_version = 0;
};

void ToWire(Extent extent, proto::Extent& wire);

// With an offset that counts from `base`.
Extent FromWire(const proto::Extent& wire, uint64_t base, uint64_t data_version);

// Visits the extents that overlap [begin, end), in order, until `visit` returns false.
absl::Status ScanExtents(const View& view, const proto::InodeRecord& file, uint64_t begin,
                         uint64_t end, absl::FunctionRef<bool(Extent&)> visit);

// Gives a new file its extents, which are in order, apart, and within its size.
void PutExtents(Transaction& transaction, proto::InodeRecord& file, std::span<Extent> extents);

// How many bytes more of each blob a file uses.
using BlobUseChanges = std::map<BlobId, int64_t>;

// Edits a map in memory, loading only the extents that it touches and their neighbours.
class ExtentEditor {
 public:
  ExtentEditor(Transaction& transaction, Inode& file) : transaction_(transaction), file_(file) {}

  // Replaces what the extent overlaps. The caller grows the file to hold it.
  absl::Status Write(Extent extent);

  // Replaces only bytes that are mapped, and have not changed after the extent's data_version.
  absl::Status Rewrite(const Extent& extent);

  absl::Status Punch(uint64_t begin, uint64_t end);

  // Puts the edits into the transaction, and the new totals into the inode.
  absl::StatusOr<BlobUseChanges> Finish();

 private:
  struct Stored {
    uint64_t length = 0;
    BlobId blob;
  };
  struct Edited {
    Extent extent;
    bool dirty = false;
  };
  using Window = std::map<uint64_t, Edited>;

  // Brings in the extents that overlap or touch the range. With `doomed`, those that lie inside it
  // are only noted, so that cutting off a huge file does not hold its inline bytes in memory.
  absl::Status Load(uint64_t begin, uint64_t end, bool doomed);
  Window::iterator FirstEndingAfter(uint64_t offset);
  void Insert(Extent extent);
  void MoveSoleExtent(proto::InodeRecord& record);
  void MergeWithNext(Window::iterator left);
  absl::Status ListOffsets(proto::InodeRecord& record) const;

  Transaction& transaction_;
  Inode& file_;
  std::map<uint64_t, Stored> stored_;  // By offset: what has been loaded, as it was.
  Window window_;                      // By offset: what takes its place.
};

}  // namespace millrace::metad
