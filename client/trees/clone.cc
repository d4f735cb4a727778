// Cloning a file or a tree, and restoring a snapshot.

#include <sys/stat.h>

#include "client/trees/importer.h"
#include "client/trees/operations.h"
#include "client/trees/tree_source.h"
#include "common/acl.h"
#include "common/error.h"
#include "common/stripes.h"
#include "common/text.h"

namespace millrace::client {
namespace {

absl::Status UnlessForbidden(const absl::Status& status) {
  return ErrnoOf(status) == EPERM ? absl::OkStatus() : status;
}

// Import cannot describe the root, which has no name, so ordinary calls do.
class RootCopy {
 public:
  RootCopy(FileSystem& files, Context& context, proto::TreeEntry original)
      : files_(files), context_(context), original_(std::move(original)) {}

  InodeId inode() const { return handle_->inode(); }

  // Leaves it ready to be filled: open to its maker, with nothing inherited from `directory`.
  absl::Status Make(InodeId directory, bool to_replace) {
    const proto::Attr& attr = original_.attr();
    proto::Create create;
    create.set_directory(directory.value());
    create.set_mode((attr.mode() & S_IFMT) | S_IRWXU);
    create.set_unnamed(true);
    create.set_to_replace(to_replace);
    ASSIGN_OR_RETURN(const NodePtr node, files_.Create(context_, std::move(create)));
    ASSIGN_OR_RETURN(handle_, files_.OpenCreated(context_, node, O_RDONLY));
    if (!node->attr.access_acl().empty()) RETURN_IF_ERROR(SetXattr(kAccessAclName, ""));
    if (!node->attr.default_acl().empty()) RETURN_IF_ERROR(SetXattr(kDefaultAclName, ""));
    proto::SetAttr call = NewSetAttr();
    call.set_mode(S_IRWXU);
    if (S_ISREG(attr.mode())) call.set_size(attr.size());
    if (!SameLayout(attr.layout(), node->attr.layout())) {
      *call.mutable_layout() = attr.layout();
    }
    return files_.SetAttr(context_, std::move(call)).status();
  }

  absl::Status Finish() {
    const proto::Attr& attr = original_.attr();
    proto::SetAttr group = NewSetAttr();
    group.set_gid(attr.gid());
    RETURN_IF_ERROR(UnlessForbidden(files_.SetAttr(context_, group).status()));
    proto::SetAttr owner = NewSetAttr();
    owner.set_uid(attr.uid());
    RETURN_IF_ERROR(UnlessForbidden(files_.SetAttr(context_, owner).status()));
    for (const proto::Xattr& xattr : original_.xattrs()) {
      RETURN_IF_ERROR(UnlessForbidden(SetXattr(xattr.name(), xattr.value())));
    }
    if (!attr.access_acl().empty()) RETURN_IF_ERROR(SetXattr(kAccessAclName, attr.access_acl()));
    if (!attr.default_acl().empty()) RETURN_IF_ERROR(SetXattr(kDefaultAclName, attr.default_acl()));

    ASSIGN_OR_RETURN(const NodePtr node, files_.GetAttr(context_, inode()));
    const bool same_owner = node->attr.uid() == attr.uid() && node->attr.gid() == attr.gid();
    proto::SetAttr call = NewSetAttr();
    call.set_mode(attr.mode() & (same_owner ? ALLPERMS : ACCESSPERMS | S_ISVTX));
    call.set_atime(attr.atime());
    call.set_mtime(attr.mtime());
    return files_.SetAttr(context_, std::move(call)).status();
  }

 private:
  proto::SetAttr NewSetAttr() const {
    proto::SetAttr call;
    call.set_inode(inode().value());
    call.set_through_handle(true);
    return call;
  }

  absl::Status SetXattr(std::string_view name, std::string_view value) {
    proto::SetXattr call;
    call.set_inode(inode().value());
    call.set_name(name);
    call.set_value(value);
    return files_.SetXattr(context_, std::move(call));
  }

  FileSystem& files_;
  Context& context_;
  const proto::TreeEntry original_;
  std::unique_ptr<Handle> handle_;  // It keeps the unnamed tree alive.
};

// A restore must not take files away from their owners.
absl::Status CheckKeepsOwner(const proto::Credentials& who, const proto::TreeEntry& entry) {
  if (entry.continuation() || who.uid() == 0 || who.uid() == entry.attr().uid())
    return absl::OkStatus();
  return Error(EPERM, Quote(entry.name()) + " is another user's, so only root can restore it");
}

absl::StatusOr<std::unique_ptr<TreeSource>> OpenSource(FileSystem& files, Context& context,
                                                       InodeId source,
                                                       proto::SnapshotOrigin& origin) {
  if (IsSnapshotList(source)) return Error(EINVAL, "name one snapshot, as in .snapshots/NAME");
  if (IsFrozen(source)) {
    ASSIGN_OR_RETURN(auto tree, files.snapshots().Open(context, source));
    origin.set_id(tree->record().id());
    ASSIGN_OR_RETURN(*origin.mutable_path(), files.PathOf(context, tree->InodeOf(0)));
    return std::make_unique<SnapshotSource>(std::move(tree), EntryOf(source));
  }
  RETURN_IF_ERROR(files.FlushAll(context));
  return ViewSource::Open(files.data_path().metadata, context, source);
}

}  // namespace

absl::Status CloneTree(FileSystem& files, Context& context, InodeId source_inode, InodeId directory,
                       std::string_view name, const OnProgress& progress) {
  if (!IsLive(directory)) return SnapshotsAreReadOnly();
  proto::SnapshotOrigin origin;
  ASSIGN_OR_RETURN(const auto source, OpenSource(files, context, source_inode, origin));
  ASSIGN_OR_RETURN(proto::TreePage page, source->Next(context));
  proto::TreeEntry& first = *page.mutable_entries(0);
  if (!S_ISDIR(first.attr().mode()) && !S_ISREG(first.attr().mode())) {
    return Error(EINVAL, "only a regular file or a directory can be cloned");
  }
  RootCopy root(files, context, first);
  RETURN_IF_ERROR(root.Make(directory, /*to_replace=*/name.empty()));

  Metadata& metadata = files.data_path().metadata;
  Importer importer(metadata.session(), context, *source, first.attr().inode(), root.inode());
  first.set_continuation(true);  // All that is left of it is its extents.
  first.clear_xattrs();
  for (uint64_t count = 0, bytes = 0;;) {
    for (proto::TreeEntry& entry : *page.mutable_entries()) {
      if (entry.continuation() && entry.extents().empty()) continue;
      if (name.empty()) RETURN_IF_ERROR(CheckKeepsOwner(context.who, entry));
      if (!entry.continuation() && !S_ISDIR(entry.attr().mode())) ++count;
      for (const proto::Extent& extent : entry.extents()) bytes += extent.length();
      RETURN_IF_ERROR(importer.Add(std::move(entry)));
    }
    if (progress) progress(count, bytes);
    if (page.finished()) break;
    ASSIGN_OR_RETURN(page, source->Next(context));
  }
  RETURN_IF_ERROR(importer.Finish());
  RETURN_IF_ERROR(root.Finish());

  context.patience.NoteProgress();
  proto::Request request = context.NewRequest();
  proto::PublishTree& call = *request.mutable_publish_tree();
  call.set_tree(root.inode().value());
  call.set_directory(directory.value());
  call.set_name(name);
  if (origin.id() != 0) *call.mutable_origin() = std::move(origin);
  return metadata.Ask(context, std::move(request)).status();
}

}  // namespace millrace::client
