#include "metad/calls/call.h"
#include "metad/calls/entry.h"
#include "metad/calls/privileges.h"
#include "metad/calls/quotas.h"
#include "metad/files/homes.h"
#include "metad/trees/ancestry.h"

namespace millrace::metad {
namespace {

bool IsDirectory(const Inode* inode) { return inode != nullptr && S_ISDIR(inode->attr().mode()); }

// Whether `directory` is `ancestor`, or lies below it. The tree lock keeps the answer true.
absl::StatusOr<bool> LiesWithin(Transaction& transaction, const Inode& directory,
                                const Inode* ancestor) {
  if (!IsDirectory(ancestor)) return false;
  RETURN_IF_ERROR(transaction.LockTree());
  uint64_t steps_left = transaction.store().inode_count();
  proto::InodeRecord record;
  for (InodeId id = directory.id(); id && id != kRootInode; id = InodeId(record.attr().parent())) {
    if (id == ancestor->id()) return true;
    if (steps_left-- == 0) return Damaged(Key(Table::kInodes, id));
    RETURN_IF_ERROR(LoadInode(transaction.view(), id, record));
  }
  return false;
}

absl::Status CheckNames(Call& call, const Entry& from, const Entry& to, proto::Rename::Mode mode) {
  const bool no_replace = mode == proto::Rename::NO_REPLACE;
  const bool exchange = mode == proto::Rename::EXCHANGE;
  if (from.is_dots()) return Error(EBUSY);
  if (to.is_dots()) return Error(no_replace ? EEXIST : EBUSY);
  if (from.inode() == nullptr || IsRemoved(to.directory().record())) return Error(ENOENT);
  if (no_replace && to.inode() != nullptr) return Error(EEXIST);
  if (exchange && to.inode() == nullptr) return Error(ENOENT);
  if (&from.directory() == &to.directory()) return absl::OkStatus();

  // Only among directories that have paths do parents tell what lies within what.
  if (IsDirectory(from.inode()) || IsDirectory(to.inode())) {
    RETURN_IF_ERROR(call.transaction.LockTree());
    Ancestry ancestry(call.tables.store);
    RETURN_IF_ERROR(ancestry.CheckNamed(from.directory().record()));
    RETURN_IF_ERROR(ancestry.CheckNamed(to.directory().record()));
  }
  ASSIGN_OR_RETURN(const bool into_itself,
                   LiesWithin(call.transaction, to.directory(), from.inode()));
  if (into_itself) return Error(EINVAL, "a directory cannot be moved into itself");
  ASSIGN_OR_RETURN(const bool onto_ancestor,
                   LiesWithin(call.transaction, from.directory(), to.inode()));
  return onto_ancestor ? Error(exchange ? EINVAL : ENOTEMPTY) : absl::OkStatus();
}

absl::Status CheckMayMove(const Call& call, const Entry& from, const Entry& to, bool exchange) {
  const Inode* const moved = from.inode();
  const Inode* const other = to.inode();
  RETURN_IF_ERROR(from.CheckMayRemove(IsDirectory(moved)));
  RETURN_IF_ERROR(other == nullptr ? to.CheckMayAdd()
                                   : to.CheckMayRemove(IsDirectory(exchange ? other : moved)));
  // A directory that gets another parent has its ".." rewritten.
  if (&from.directory() != &to.directory()) {
    if (IsDirectory(moved)) RETURN_IF_ERROR(CheckAccess(moved->attr(), call.who, W_OK));
    if (exchange && IsDirectory(other)) RETURN_IF_ERROR(CheckAccess(other->attr(), call.who, W_OK));
  }
  return !exchange && IsDirectory(other) ? CheckEmpty(other->attr()) : absl::OkStatus();
}

absl::Status MoveTo(const Call& call, Inode& inode, const Entry& from, Entry& to,
                    std::string_view name) {
  proto::Attr& attr = inode.Change();
  attr.set_ctime(call.now);
  if (attr.parent() != 0) {
    PlaceUnder(to.directory().record(), name, inode.Amend());
  } else {
    const proto::InodeRecord& source = from.directory().record();
    const proto::InodeRecord& destination = to.directory().record();
    NoteNameMoved(inode.Amend(), HomeIn(source), HomeIn(destination));
    RETURN_IF_ERROR(CheckRoomForName(call, inode, EntriesId(destination), EntriesId(source)));
  }
  return to.Set(&inode);
}

}  // namespace

absl::Status Perform(Call& call, const proto::Rename& request) {
  if (!proto::Rename::Mode_IsValid(request.mode())) return Error(EINVAL, "unknown kind of rename");
  const bool exchange = request.mode() == proto::Rename::EXCHANGE;
  ASSIGN_OR_RETURN(Entry from,
                   Entry::Find(call, InodeId(request.from_directory()), request.from_name()));
  ASSIGN_OR_RETURN(Entry to, Entry::Find(call, InodeId(request.to_directory()), request.to_name()));
  RETURN_IF_ERROR(CheckNames(call, from, to, request.mode()));
  call.subject = from.inode();
  if (from.inode() == to.inode()) {
    from.Report();
    to.Report();
    return absl::OkStatus();
  }
  RETURN_IF_ERROR(CheckMayMove(call, from, to, exchange));

  if (exchange) {
    RETURN_IF_ERROR(MoveTo(call, *to.inode(), to, from, request.from_name()));
  } else {
    RETURN_IF_ERROR(from.Set(nullptr));
    if (to.inode() != nullptr) DropName(call, *to.inode(), to.directory().record());
  }
  return MoveTo(call, *from.inode(), from, to, request.to_name());
}

}  // namespace millrace::metad
