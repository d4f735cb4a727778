#include "metad/calls/entry.h"

#include "absl/strings/str_cat.h"
#include "common/limits.h"
#include "metad/calls/privileges.h"
#include "metad/files/homes.h"
#include "metad/trees/ancestry.h"

namespace millrace::metad {
namespace {

constexpr uint32_t kMaxLinks = 65000;
constexpr std::string_view kSnapshotsName = ".snapshots";

// As with fs.protected_hardlinks: nobody pins a file that they could not have made themselves.
bool MayPin(const proto::Attr& attr, const proto::Credentials& who) {
  constexpr uint32_t kRunsAsGroup = S_ISGID | S_IXGRP;
  return ActsAsOwner(attr, who) ||
         (S_ISREG(attr.mode()) && (attr.mode() & S_ISUID) == 0 &&
          (attr.mode() & kRunsAsGroup) != kRunsAsGroup && MayAccess(attr, who, R_OK | W_OK));
}

int Subdirectories(const Inode* inode) {
  return inode != nullptr && S_ISDIR(inode->attr().mode()) ? 1 : 0;
}

}  // namespace

absl::StatusOr<Entry> Entry::Find(Call& call, InodeId directory, std::string_view name) {
  Entry entry;
  entry.call_ = &call;
  entry.name_ = name;
  ASSIGN_OR_RETURN(entry.directory_, call.transaction.Read(directory));
  const proto::Attr& attr = entry.directory_->attr();
  if (!S_ISDIR(attr.mode())) return Error(ENOTDIR);
  RETURN_IF_ERROR(CheckAccess(attr, call.who, X_OK));
  RETURN_IF_ERROR(CheckName(name));

  if (entry.is_dots()) {
    entry.leads_to_ = name == "." ? directory : InodeId(attr.parent());
  } else {
    ASSIGN_OR_RETURN(entry.place_, EntryPlace::Find(call.transaction,
                                                    EntriesId(entry.directory_->record()), name));
    entry.leads_to_ = entry.place_.inode();
  }
  if (!entry.leads_to_) return entry;
  const absl::StatusOr<Inode*> inode = call.transaction.Read(entry.leads_to_);
  if (ErrnoOf(inode.status()) == ESTALE) return Damaged(Key(Table::kInodes, entry.leads_to_));
  ASSIGN_OR_RETURN(entry.inode_, absl::StatusOr<Inode*>(inode));
  return entry;
}

absl::Status Entry::CheckMayAdd() const {
  if (inode_ != nullptr || is_dots()) return Error(EEXIST);
  if (IsRemoved(directory_->record())) return DirectoryIsGone();
  RETURN_IF_ERROR(CheckNotReserved(name_));
  return CheckAccess(directory_->attr(), call_->who, W_OK | X_OK);
}

absl::Status Entry::CheckMayRemove(bool as_directory) const {
  const proto::Attr& directory = directory_->attr();
  const proto::Attr& victim = inode_->attr();
  const proto::Credentials& who = call_->who;
  RETURN_IF_ERROR(CheckAccess(directory, who, W_OK | X_OK));
  RETURN_IF_ERROR(CheckSticky(directory, victim, who));
  if (as_directory != S_ISDIR(victim.mode())) return Error(as_directory ? ENOTDIR : EISDIR);
  return absl::OkStatus();
}

absl::Status Entry::Set(const Inode* inode) {
  RETURN_IF_ERROR(CheckNotGone(*call_, *directory_));
  RETURN_IF_ERROR(place_.Set(inode));
  proto::Attr& attr = directory_->Change();
  CountEntries(directory_->Amend(), (inode != nullptr ? 1 : 0) - (inode_ != nullptr ? 1 : 0),
               Subdirectories(inode) - Subdirectories(inode_));
  attr.set_data_version(directory_->before().attr().data_version() + 1);
  attr.set_mtime(call_->now);
  attr.set_ctime(call_->now);
  leads_to_ = inode != nullptr ? inode->id() : InodeId();
  Report();
  return absl::OkStatus();
}

void Entry::Report() const {
  proto::Name& name = *call_->response.add_names();
  name.set_directory(directory_->id().value());
  name.set_name(name_);
  name.set_inode(leads_to_.value());
  call_->directories.push_back(directory_);
}

absl::Status CheckName(std::string_view name) {
  if (name.empty()) return Error(ENOENT);
  if (name.size() > kMaxNameLength) return Error(ENAMETOOLONG);
  if (name.find('/') != std::string_view::npos || name.find('\0') != std::string_view::npos) {
    return Error(EINVAL, "a name cannot hold a slash or a NUL");
  }
  return absl::OkStatus();
}

absl::Status CheckNotReserved(std::string_view name) {
  if (name != kSnapshotsName) return absl::OkStatus();
  return Error(EPERM, "the name .snapshots is kept for a directory's snapshots");
}

absl::Status CheckSticky(const proto::Attr& directory, const proto::Attr& victim,
                         const proto::Credentials& who) {
  // This holds for checked credentials too: the name may have led elsewhere when the kernel looked.
  const bool may = (directory.mode() & S_ISVTX) == 0 || who.uid() == 0 ||
                   who.uid() == directory.uid() || who.uid() == victim.uid();
  return may ? absl::OkStatus() : Error(EPERM);
}

absl::Status CheckNotGone(const Call& call, const Inode& directory) {
  if (IsRemoved(directory.record())) return DirectoryIsGone();
  if (call.tables.discards.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Standing standing, Ancestry(call.tables.store).Of(directory.record()));
  return standing == Standing::kGone ? DirectoryIsGone() : absl::OkStatus();
}

absl::Status CheckEmpty(const proto::Attr& directory) {
  if (directory.snapshot_count() > 0) {
    return Error(ENOTEMPTY,
                 absl::StrCat("the directory has snapshots (", directory.snapshot_count(),
                              "), which must be deleted first"));
  }
  return directory.size() > 0 ? Error(ENOTEMPTY) : absl::OkStatus();
}

absl::Status CheckMayLink(const Call& call, const Inode& inode, const absl::Status& may_add) {
  const proto::Attr& attr = inode.attr();
  if (inode.record().manifest_in() != 0) return ManifestIsReadOnly();
  if (!MayPin(attr, call.who)) return Error(EPERM);
  RETURN_IF_ERROR(may_add);
  if (S_ISDIR(attr.mode())) return Error(EPERM);
  if (attr.nlink() == 0 && inode.record().maker() != call.client.value()) return Error(ENOENT);
  return attr.nlink() >= kMaxLinks ? Error(EMLINK) : absl::OkStatus();
}

void AddName(Call& call, Inode& inode, const proto::InodeRecord& directory, std::string_view name) {
  proto::Attr& attr = inode.Change();
  attr.set_ctime(call.now);
  if (attr.nlink() > 0) {
    NoteFurtherName(inode.Amend(), HomeIn(directory));
    attr.set_nlink(attr.nlink() + 1);
    attr.set_parent(0);
    return;
  }
  proto::InodeRecord& record = inode.Amend();
  attr.set_nlink(S_ISDIR(attr.mode()) ? 2 + record.subdirectories() : 1);
  record.clear_subdirectories();
  record.clear_maker();
  record.clear_homes();
  PlaceUnder(directory, name, record);
  call.transaction.Delete(Key(Table::kNameless, inode.id()));
  call.transaction.OnCommit(
      [&open_files = call.tables.open_files, id = inode.id()] { open_files.NoteFreed(id); });
}

void DropName(const Tables& tables, Transaction& transaction, Inode& inode,
              const proto::InodeRecord& directory, int64_t now) {
  NoteNameDropped(inode.Amend(), HomeIn(directory));
  proto::Attr& attr = inode.Change();
  attr.set_ctime(now);
  if (S_ISDIR(attr.mode())) inode.Amend().set_subdirectories(attr.nlink() - 2);
  attr.set_nlink(S_ISDIR(attr.mode()) ? 0 : attr.nlink() - 1);
  if (attr.nlink() > 0) return;
  attr.set_parent(0);
  NoteNameless(tables, transaction, inode);
}

void NoteNameless(const Tables& tables, Transaction& transaction, const Inode& inode) {
  transaction.Put(Key(Table::kNameless, inode.id()), std::string());
  transaction.OnCommit([&open_files = tables.open_files, &inode] {
    open_files.Stamp(inode.id(), /*holds_space=*/inode.attr().extent_count() > 0);
  });
}

}  // namespace millrace::metad
