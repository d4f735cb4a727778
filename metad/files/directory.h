// The entries of directories.
//
// An entry lies under a keyed hash of its name, so finding, adding or removing one is a single key,
// whatever the directory's size. Names with one hash share a bucket, in which each keeps a slot.
// The hash and the slot are the entry's cursor, which therefore never changes.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "metad/store/transaction.h"

namespace millrace::metad {

// The number under which a directory's entries are keyed.
inline InodeId EntriesId(const proto::InodeRecord& directory) {
  return InodeId(directory.entries_id() != 0 ? directory.entries_id() : directory.attr().inode());
}

// The entries id under which an inode's only name lies, or its names in one home.
inline InodeId ListedIn(const proto::InodeRecord& inode) {
  return InodeId(inode.listed_in() != 0 ? inode.listed_in() : inode.attr().parent());
}
inline InodeId ListedIn(const proto::InodeRecord::Home& home) {
  return InodeId(home.listed_in() != 0 ? home.listed_in() : home.directory());
}

// The home of an inode that has one name in the directory.
proto::InodeRecord::Home HomeIn(const proto::InodeRecord& directory);

// Notes in `child` that its only name is now `name` in `directory`.
void PlaceUnder(const proto::InodeRecord& directory, std::string_view name,
                proto::InodeRecord& child);

// Notes that the directory has so many more entries, and of those so many more directories.
void CountEntries(proto::InodeRecord& directory, int64_t entries, int subdirectories);

// The place of one name in a locked directory.
class EntryPlace {
 public:
  static absl::StatusOr<EntryPlace> Find(Transaction& transaction, InodeId entries_id,
                                         std::string_view name);

  InodeId inode() const { return inode_; }  // 0 if the name is absent.

  // Makes the name lead to `inode`, or removes it if that is null.
  absl::Status Set(const Inode* inode);

 private:
  Transaction* transaction_ = nullptr;
  std::string_view name_;
  std::string key_;
  proto::EntryBucket bucket_;
  InodeId inode_;
};

// Edits many names in locked directories, and writes their keys in order.
class EntryEditor {
 public:
  // The place of one name. It lives as long as the editor and the name.
  struct Place {
    proto::EntryBucket* bucket = nullptr;
    bool* dirty = nullptr;
    std::string_view name;
    InodeId inode;  // 0 if the name is absent.
    uint32_t type = 0;
  };

  explicit EntryEditor(Transaction& transaction) : transaction_(transaction) {}

  // It sees the edits so far. A directory that `was_empty` before them is not read.
  absl::StatusOr<Place> Find(InodeId entries_id, std::string_view name, bool was_empty);

  // Makes the name lead to `inode`, or removes it if that is 0.
  static absl::Status Set(const Place& place, InodeId inode, uint32_t mode);

  void Finish();

 private:
  struct Edited {
    proto::EntryBucket bucket;
    bool dirty = false;
  };

  Transaction& transaction_;
  std::map<std::pair<InodeId, uint64_t>, Edited> buckets_;
};

using EntryVisitor =
    absl::FunctionRef<absl::StatusOr<bool>(uint64_t cursor, proto::EntryBucket::Entry& entry)>;

// Visits the entries after `cursor`, until `visit` returns false.
absl::Status ScanEntries(const View& view, const proto::InodeRecord& directory, uint64_t cursor,
                         EntryVisitor visit);

}  // namespace millrace::metad
