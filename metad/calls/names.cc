#include "absl/strings/str_cat.h"
#include "common/limits.h"
#include "metad/calls/call.h"
#include "metad/calls/entry.h"
#include "metad/calls/quotas.h"
#include "metad/trees/ancestry.h"

namespace millrace::metad {

absl::Status Perform(Call& call, const proto::Lookup& request) {
  ASSIGN_OR_RETURN(const Entry entry,
                   Entry::Find(call, InodeId(request.directory()), request.name()));
  entry.Report();
  call.subject = entry.inode();
  return absl::OkStatus();
}

absl::Status Perform(Call& call, const proto::Link& request) {
  ASSIGN_OR_RETURN(Inode* const inode, call.transaction.Read(InodeId(request.inode())));
  ASSIGN_OR_RETURN(Entry entry, Entry::Find(call, InodeId(request.directory()), request.name()));
  Inode* const replaced = request.replace() && !entry.is_dots() ? entry.inode() : nullptr;
  call.subject = inode;
  if (replaced == inode) {
    entry.Report();
    return absl::OkStatus();
  }
  const absl::Status may_add =
      replaced != nullptr ? entry.CheckMayRemove(/*as_directory=*/false) : entry.CheckMayAdd();
  if (!may_add.ok() && ErrnoOf(may_add) != EACCES) return may_add;
  RETURN_IF_ERROR(CheckMayLink(call, *inode, may_add));
  RETURN_IF_ERROR(CheckRoomForName(call, *inode, EntriesId(entry.directory().record())));

  if (replaced != nullptr) DropName(call, *replaced, entry.directory().record());
  AddName(call, *inode, entry.directory().record(), request.name());
  return entry.Set(inode);
}

absl::Status Perform(Call& call, const proto::Remove& request) {
  ASSIGN_OR_RETURN(Entry entry, Entry::Find(call, InodeId(request.directory()), request.name()));
  if (entry.is_dots()) {
    if (!request.is_directory()) return Error(EISDIR);
    return Error(request.name() == "." ? EINVAL : ENOTEMPTY);
  }
  Inode* const inode = entry.inode();
  if (inode == nullptr) return Error(ENOENT);
  RETURN_IF_ERROR(entry.CheckMayRemove(request.is_directory()));
  if (request.is_directory()) RETURN_IF_ERROR(CheckEmpty(inode->attr()));

  DropName(call, *inode, entry.directory().record());
  call.subject = inode;
  call.give_extents = inode->attr().nlink() > 0;
  return entry.Set(nullptr);
}

absl::Status Perform(Call& call, const proto::PathOf& request) {
  const std::unique_ptr<View> snapshot = call.tables.store.Snapshot();
  std::string path;
  proto::InodeRecord record;
  RETURN_IF_ERROR(LoadInode(*snapshot, InodeId(request.directory()), record));
  if (!S_ISDIR(record.attr().mode())) return Error(ENOTDIR);
  while (record.attr().inode() != kRootInode.value()) {
    if (record.attr().nlink() == 0) return DirectoryIsGone();
    path = absl::StrCat("/", record.name(), path);
    if (path.size() > kMaxPathLength) return Error(ENAMETOOLONG);
    const InodeId listed_in = ListedIn(record);
    RETURN_IF_ERROR(LoadInode(*snapshot, InodeId(record.attr().parent()), record));
    if (EntriesId(record) != listed_in) return DirectoryIsGone();
  }
  call.response.set_value(path.empty() ? "/" : path);
  return absl::OkStatus();
}

}  // namespace millrace::metad
