// A name in a directory, as the calls on names check and change it.
#pragma once

#include <string_view>

#include "metad/calls/call.h"
#include "metad/files/directory.h"

namespace millrace::metad {

class Entry {
 public:
  // Checks that the caller may search the directory, and locks it and what the name leads to.
  static absl::StatusOr<Entry> Find(Call& call, InodeId directory, std::string_view name);

  Inode& directory() const { return *directory_; }
  Inode* inode() const { return inode_; }  // Null if the name is absent.
  bool is_dots() const { return name_ == "." || name_ == ".."; }

  absl::Status CheckMayAdd() const;

  // The name must exist.
  absl::Status CheckMayRemove(bool as_directory) const;

  // Makes the name lead to `inode`, or removes it if that is null. It brings the directory up to
  // date, but neither the old inode nor the new.
  absl::Status Set(const Inode* inode);

  // Adds the name, as it is now, and its directory to the response.
  void Report() const;

 private:
  Call* call_ = nullptr;
  Inode* directory_ = nullptr;
  std::string_view name_;
  EntryPlace place_;
  Inode* inode_ = nullptr;
  InodeId leads_to_;
};

absl::Status CheckName(std::string_view name);

// For a name that is about to be made.
absl::Status CheckNotReserved(std::string_view name);

// Whether the sticky bit lets `who` remove an entry.
absl::Status CheckSticky(const proto::Attr& directory, const proto::Attr& victim,
                         const proto::Credentials& who);

// ENOENT if the directory has been removed, or lies in a tree that has.
absl::Status CheckNotGone(const Call& call, const Inode& directory);

// ENOTEMPTY if the directory has entries or snapshots.
absl::Status CheckEmpty(const proto::Attr& directory);

// Whether the caller may give the inode a further name or, if it is unnamed, its first.
// `may_add` is the verdict on the new name, which Linux gives between two of these.
absl::Status CheckMayLink(const Call& call, const Inode& inode, const absl::Status& may_add = {});

// Counts one name more, which is `name` in `directory`.
void AddName(Call& call, Inode& inode, const proto::InodeRecord& directory, std::string_view name);

// Counts one name less, which was in `directory`. If that was the last, the inode is freed once
// nobody has it open.
void DropName(const Tables& tables, Transaction& transaction, Inode& inode,
              const proto::InodeRecord& directory, int64_t now);
inline void DropName(Call& call, Inode& inode, const proto::InodeRecord& directory) {
  DropName(call.tables, call.transaction, inode, directory, call.now);
}

// Has an inode that the transaction leaves without a name freed once nobody has it open.
void NoteNameless(const Tables& tables, Transaction& transaction, const Inode& inode);

}  // namespace millrace::metad
