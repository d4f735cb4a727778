#include "common/acl.h"
#include "metad/calls/call.h"
#include "metad/calls/entry.h"
#include "metad/calls/new_inode.h"
#include "metad/calls/privileges.h"
#include "metad/calls/publish_tree.h"
#include "metad/files/homes.h"

namespace millrace::metad {
namespace {

// Sets the mode and the ACLs of anything but a symbolic link, whose group is already set.
absl::Status SetPermissions(const proto::Create& request, uint32_t type, const proto::Attr& parent,
                            const proto::Credentials& who, proto::Attr& attr) {
  uint32_t mode = request.mode() & ALLPERMS;
  if (type == S_IFDIR) {
    mode = (mode & (ACCESSPERMS | S_ISVTX)) | (parent.mode() & S_ISGID);
    attr.set_default_acl(parent.default_acl());
  } else if ((mode & S_IXGRP) != 0 && !MayKeepSetGid(attr.gid(), who)) {
    mode &= ~S_ISGID;
  }
  if (parent.default_acl().empty()) {
    attr.set_mode(type | (mode & ~(request.umask() & ACCESSPERMS)));
    return absl::OkStatus();
  }
  absl::StatusOr<Acl> acl = Acl::Parse(parent.default_acl());
  if (!acl.ok()) return Damaged(Key(Table::kInodes, parent.inode()));
  mode &= acl->Mode() | ~ACCESSPERMS;
  acl->SetMode(mode);
  if (acl->IsExtended()) attr.set_access_acl(acl->ToBytes());
  attr.set_mode(type | mode);
  return absl::OkStatus();
}

// Makes an inode that has no name yet.
absl::StatusOr<Inode*> MakeInode(Call& call, const proto::Create& request, uint32_t type,
                                 const proto::Attr& parent) {
  RETURN_IF_ERROR(CheckMayMake(type, request.rdev(), call.who));
  ASSIGN_OR_RETURN(Inode* const inode, call.transaction.NewInode());
  proto::Attr& attr = inode->Change();
  attr.set_uid(call.who.uid());
  attr.set_gid((parent.mode() & S_ISGID) != 0 ? parent.gid() : call.who.gid());
  attr.set_atime(call.now);
  attr.set_mtime(call.now);
  attr.set_ctime(call.now);
  attr.set_data_version(1);
  if (type == S_IFCHR || type == S_IFBLK) attr.set_rdev(request.rdev());
  if (type == S_IFDIR || type == S_IFREG) *attr.mutable_layout() = parent.layout();
  if (type == S_IFLNK) {
    attr.set_mode(S_IFLNK | ACCESSPERMS);
    attr.set_link_target(request.link_target());
    attr.set_size(request.link_target().size());
  } else {
    RETURN_IF_ERROR(SetPermissions(request, type, parent, call.who, attr));
  }
  call.subject = inode;
  return inode;
}

absl::Status MakeUnnamed(Call& call, const proto::Create& request, uint32_t type) {
  if (type != S_IFDIR && (type != S_IFREG || request.to_replace())) {
    return Error(EINVAL, "what is unnamed is a file or a directory, and only a directory replaces");
  }
  if (request.to_replace()) RETURN_IF_ERROR(call.transaction.LockTree());
  ASSIGN_OR_RETURN(const Inode* const directory,
                   call.transaction.Read(InodeId(request.directory())));
  if (!S_ISDIR(directory->attr().mode())) return Error(ENOTDIR);
  RETURN_IF_ERROR(CheckNotGone(call, *directory));
  if (request.to_replace()) RETURN_IF_ERROR(CheckMayRestore(call, *directory));
  // The owner needs a manifest even for the snapshot of a directory that is read-only.
  if (!MayUseContents(directory->attr(), call.who, W_OK | X_OK)) return Error(EACCES);
  ASSIGN_OR_RETURN(Inode* const inode, MakeInode(call, request, type, directory->attr()));
  inode->Amend().set_maker(call.client.value());
  SetSoleHome(inode->Amend(), request.directory(), directory->record().entries_id());
  if (request.to_replace()) inode->Amend().set_replaces(request.directory());
  NoteNameless(call.tables, call.transaction, *inode);
  return absl::OkStatus();
}

}  // namespace

absl::Status Perform(Call& call, const proto::Create& request) {
  ASSIGN_OR_RETURN(const uint32_t type, TypeOf(request.mode(), request.link_target()));
  if (request.unnamed() || request.to_replace()) return MakeUnnamed(call, request, type);
  ASSIGN_OR_RETURN(Entry entry, Entry::Find(call, InodeId(request.directory()), request.name()));
  RETURN_IF_ERROR(entry.CheckMayAdd());
  ASSIGN_OR_RETURN(Inode* const inode, MakeInode(call, request, type, entry.directory().attr()));
  inode->Change().set_nlink(type == S_IFDIR ? 2 : 1);
  PlaceUnder(entry.directory().record(), request.name(), inode->Amend());
  return entry.Set(inode);
}

}  // namespace millrace::metad
