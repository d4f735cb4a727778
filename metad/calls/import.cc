// An import. Each entry is checked in full before anything is done for it, so that it fails alone.
// New inodes are not locked or cached, and their records go straight into the batch.

#include <algorithm>
#include <map>
#include <vector>

#include "common/limits.h"
#include "metad/calls/blob_sources.h"
#include "metad/calls/entry.h"
#include "metad/calls/new_inode.h"
#include "metad/calls/privileges.h"
#include "metad/calls/quotas.h"
#include "metad/calls/write.h"
#include "metad/files/xattrs.h"
#include "metad/trees/ancestry.h"

namespace millrace::metad {
namespace {

// Of the existing inodes that an import may change, all of which its response reports.
constexpr size_t kMaxReportedBytes = 4 * kMiB;

class Importer {
 public:
  Importer(Call& call, const proto::Import& request)
      : call_(call),
        request_(request),
        sources_(call),
        ancestry_(call.tables.store),
        names_(call.transaction) {}

  absl::Status Run();

 private:
  struct Directory {
    const proto::InodeRecord& record() const { return inode != nullptr ? inode->record() : made; }

    Inode* inode = nullptr;  // Null if this call makes it.
    proto::InodeRecord made;
    InodeId nearest_account;  // Its own, or that of the first directory above that is not new.
    bool was_empty = true;
    bool is_published = false;
    bool may_write = true;
  };

  bool IsMadeHere(InodeId id) const { return std::ranges::binary_search(made_, id); }
  absl::StatusOr<Inode*> Read(InodeId id);
  absl::StatusOr<Directory*> Open(InodeId id);
  absl::StatusOr<InodeId> Add(int index);
  absl::StatusOr<Inode*> FindVictim(const Directory& directory, const EntryEditor::Place& place);
  void NoteAdded(Directory& directory, Inode* victim, bool is_directory);
  absl::Status CheckExtents(const proto::TreeEntry& entry, const proto::Attr& file);
  absl::Status Describe(const proto::TreeEntry& entry, const Directory& directory);
  void Make(const proto::TreeEntry& entry, const Directory& directory, InodeId id);
  absl::StatusOr<InodeId> Continue(const proto::TreeEntry& entry);
  absl::Status Finish();

  Call& call_;
  const proto::Import& request_;
  BlobSources sources_;
  Ancestry ancestry_;
  EntryEditor names_;
  std::map<InodeId, Directory> directories_;
  std::map<InodeId, ExtentEditor> continued_;
  std::vector<BlobUse> uses_;
  proto::InodeRecord record_;  // Of the inode that is being made.
  std::vector<Extent> extents_;
  std::vector<InodeId> made_;  // Ascending.
  size_t reported_bytes_ = 0;
};

absl::StatusOr<Inode*> Importer::Read(InodeId id) {
  if (reported_bytes_ > kMaxReportedBytes) return Error(E2BIG);
  const size_t known = call_.transaction.inodes().size();
  ASSIGN_OR_RETURN(Inode* const inode, call_.transaction.Read(id));
  if (call_.transaction.inodes().size() > known) reported_bytes_ += inode->attr().ByteSizeLong();
  RETURN_IF_ERROR(call_.reach.CheckByPath(inode->record()));
  return inode;
}

absl::StatusOr<Importer::Directory*> Importer::Open(InodeId id) {
  if (const auto known = directories_.find(id); known != directories_.end()) return &known->second;
  ASSIGN_OR_RETURN(Inode* const inode, Read(id));
  const proto::Attr& attr = inode->attr();
  if (!S_ISDIR(attr.mode())) return Error(ENOTDIR);
  ASSIGN_OR_RETURN(const Standing standing, ancestry_.Of(inode->record()));
  if (standing == Standing::kGone) return DirectoryIsGone();
  // Whoever builds a tree may fill its directories, which already have their final modes.
  const bool is_builder = standing == Standing::kUnpublished && ActsAsOwner(attr, call_.who);
  if (!is_builder) RETURN_IF_ERROR(CheckAccess(attr, call_.who, X_OK));
  Directory& directory = directories_[id];
  directory.inode = inode;
  directory.nearest_account = EntriesId(inode->record());
  directory.was_empty = attr.size() == 0;
  directory.is_published = standing == Standing::kNamed;
  directory.may_write = is_builder || MayAccess(attr, call_.who, W_OK | X_OK);
  return &directory;
}

absl::StatusOr<Inode*> Importer::FindVictim(const Directory& directory,
                                            const EntryEditor::Place& place) {
  if (S_ISDIR(place.type)) return Error(EISDIR);
  if (IsMadeHere(place.inode)) return Error(EEXIST);
  ASSIGN_OR_RETURN(Inode* const victim, Read(place.inode));
  RETURN_IF_ERROR(CheckSticky(directory.record().attr(), victim->attr(), call_.who));
  return victim;
}

void Importer::NoteAdded(Directory& directory, Inode* victim, bool is_directory) {
  if (victim != nullptr) DropName(call_, *victim, directory.record());
  if (directory.inode != nullptr) directory.inode->Change();
  CountEntries(directory.inode != nullptr ? directory.inode->Amend() : directory.made,
               victim != nullptr ? 0 : 1, is_directory ? 1 : 0);
}

absl::Status Importer::CheckExtents(const proto::TreeEntry& entry, const proto::Attr& file) {
  uint64_t end = 0;
  for (const proto::Extent& extent : entry.extents()) {
    RETURN_IF_ERROR(sources_.Check(extent));
    if (!S_ISREG(file.mode()) || extent.offset() < end ||
        !FitsWithin(extent.offset(), extent.length(), file.size())) {
      return Error(EINVAL, "a file's extents come in order, and end within it");
    }
    end = extent.offset() + extent.length();
  }
  return absl::OkStatus();
}

absl::Status Importer::Describe(const proto::TreeEntry& entry, const Directory& directory) {
  record_.Clear();
  RETURN_IF_ERROR(
      TakeAttributes(call_, entry.attr(), directory.record().attr(), *record_.mutable_attr()));
  if (!entry.xattrs().empty()) RETURN_IF_ERROR(CheckXattrs(entry, record_.attr().mode()));
  return CheckExtents(entry, record_.attr());
}

void Importer::Make(const proto::TreeEntry& entry, const Directory& directory, InodeId id) {
  made_.push_back(id);
  record_.mutable_attr()->set_inode(id.value());
  PlaceUnder(directory.record(), entry.name(), record_);
  for (const proto::Xattr& xattr : entry.xattrs()) {
    // Like the set-id bits, these are lost on a caller who may not set them.
    if (IsProtectedXattr(xattr.name()) && !IsPrivileged(call_.who)) continue;
    PutXattr(call_.transaction, record_, xattr.name(), xattr.value());
  }
  if (S_ISDIR(record_.attr().mode())) {
    directories_[id].made = record_;
    directories_[id].nearest_account = directory.nearest_account;
    call_.reservation.NoteMade(record_);
    return;
  }

  extents_.clear();
  BlobUseChanges changes;
  for (const proto::Extent& extent : entry.extents()) {
    extents_.push_back(FromWire(extent, 0, record_.attr().data_version()));
    if (extent.blob() != 0) changes[BlobId(extent.blob())] += static_cast<int64_t>(extent.length());
  }
  for (const auto& [blob, change] : changes) {
    uses_.push_back({.blob = blob, .file = id, .change = change, .file_is_new = true});
  }
  PutExtents(call_.transaction, record_, extents_);
  call_.reservation.NoteMade(record_);
  call_.transaction.Put(Key(Table::kInodes, id), record_);
}

absl::StatusOr<InodeId> Importer::Continue(const proto::TreeEntry& entry) {
  ASSIGN_OR_RETURN(Inode* const file, Read(InodeId(entry.attr().inode())));
  if (!S_ISREG(file->attr().mode())) return Error(EINVAL);
  if (file->record().manifest_in() != 0) return ManifestIsReadOnly();
  if (!ActsAsOwner(file->attr(), call_.who)) return Error(EPERM);
  RETURN_IF_ERROR(CheckExtents(entry, file->attr()));
  const uint64_t data_version = NextDataVersion(*file);
  file->Change().set_ctime(call_.now);
  if (!IsPrivileged(call_.who)) RETURN_IF_ERROR(DropCapabilities(call_, *file));
  if (!MayKeepSetGid(file->attr().gid(), call_.who)) {
    file->Change().set_mode(file->attr().mode() & ~S_ISGID);
  }
  ExtentEditor& editor = continued_.try_emplace(file->id(), call_.transaction, *file).first->second;
  for (const proto::Extent& extent : entry.extents()) {
    RETURN_IF_ERROR(editor.Write(FromWire(extent, 0, data_version)));
  }
  return file->id();
}

absl::StatusOr<InodeId> Importer::Add(int index) {
  const proto::TreeEntry& entry = request_.entries(index);
  if (entry.continuation()) return Continue(entry);
  InodeId parent(entry.directory());
  if (const uint32_t maker = request_.in_entry().empty() ? 0 : request_.in_entry(index);
      maker > 0) {
    if (std::cmp_greater(maker, index)) return Error(EINVAL);
    parent = InodeId(call_.response.imported().inodes(static_cast<int>(maker - 1)));
    if (!parent) return Error(ENOENT);
    if (IsMadeHere(parent) && !directories_.contains(parent)) return Error(ENOTDIR);
  }
  ASSIGN_OR_RETURN(Directory* const directory, Open(parent));
  RETURN_IF_ERROR(CheckName(entry.name()));
  if (entry.name() == "." || entry.name() == "..") return Error(EINVAL);
  RETURN_IF_ERROR(CheckNotReserved(entry.name()));
  ASSIGN_OR_RETURN(const EntryEditor::Place place,
                   names_.Find(EntriesId(directory->record()), entry.name(), directory->was_empty));

  InodeId id(entry.attr().inode());
  const bool is_directory = !id && S_ISDIR(entry.attr().mode());
  if (place.inode) {
    if (!request_.replace()) return Error(EEXIST);
    if (place.inode == id || (is_directory && S_ISDIR(place.type))) return place.inode;
    if (is_directory) return Error(ENOTDIR);
  }
  if (!directory->may_write) return Error(EACCES);
  Inode* victim = nullptr;
  if (place.inode) {
    ASSIGN_OR_RETURN(victim, FindVictim(*directory, place));
  }

  if (id) {
    ASSIGN_OR_RETURN(Inode* const inode, Read(id));
    RETURN_IF_ERROR(CheckMayLink(call_, *inode));
    RETURN_IF_ERROR(CheckRoomForName(call_, *inode, directory->nearest_account));
    RETURN_IF_ERROR(EntryEditor::Set(place, id, inode->attr().mode()));
    AddName(call_, *inode, directory->record(), entry.name());
  } else {
    RETURN_IF_ERROR(Describe(entry, *directory));
    ASSIGN_OR_RETURN(id, call_.transaction.NewId());
    RETURN_IF_ERROR(EntryEditor::Set(place, id, record_.attr().mode()));
    Make(entry, *directory, id);
  }
  NoteAdded(*directory, victim, is_directory);
  return id;
}

absl::Status Importer::Finish() {
  Transaction& transaction = call_.transaction;
  for (auto& [id, directory] : directories_) {
    if (directory.inode == nullptr) {
      transaction.Put(Key(Table::kInodes, id), directory.made);
    } else if (directory.inode->changed()) {
      proto::Attr& attr = directory.inode->Change();
      attr.set_version(attr.version() + 1);
      attr.set_data_version(attr.data_version() + 1);
      attr.set_ctime(call_.now);
      if (directory.is_published) attr.set_mtime(call_.now);
    }
  }
  names_.Finish();
  if (!made_.empty()) transaction.CountNewInodes(transaction.inodes().front(), std::ssize(made_));
  for (auto& [id, editor] : continued_) {
    ASSIGN_OR_RETURN(const BlobUseChanges changes, editor.Finish());
    for (const auto& [blob, change] : changes) {
      uses_.push_back({.blob = blob, .file = id, .change = change});
    }
  }
  RETURN_IF_ERROR(sources_.Secure());
  return call_.tables.blobs.ChangeUses(transaction, std::move(uses_), call_.client,
                                       std::span(request_.blobs().data(), request_.blobs().size()),
                                       /*packs=*/true);
}

absl::Status Importer::Run() {
  RETURN_IF_ERROR(sources_.AddFresh(request_.blobs()));
  if (request_.view() != 0) RETURN_IF_ERROR(sources_.AddView(request_.view()));
  if (request_.snapshot() != 0) RETURN_IF_ERROR(sources_.AddSnapshot(request_.snapshot()));
  proto::Imported& imported = *call_.response.mutable_imported();
  for (int i = 0; i < request_.entries_size(); ++i) {
    const absl::StatusOr<InodeId> added = Add(i);
    const int error = ErrnoOf(added.status());
    // A busy lock starts the call over, and damage may have stopped an entry halfway.
    if (error == EDEADLK || error == EIO) return added.status();
    imported.add_inodes(added.value_or(InodeId()).value());
    imported.add_errors(error);
  }
  return Finish();
}

}  // namespace

absl::Status Perform(Call& call, const proto::Import& request) {
  RETURN_IF_ERROR(CheckBatchSize(request.entries(), request.blobs_size()));
  if (!request.in_entry().empty() && request.in_entry_size() != request.entries_size()) {
    return Error(EINVAL, "an import has a number for the directory of every entry, or of none");
  }
  return Importer(call, request).Run();
}

}  // namespace millrace::metad
