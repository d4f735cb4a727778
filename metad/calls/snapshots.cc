// The calls on views and snapshots.

#include <algorithm>
#include <set>

#include "absl/strings/str_cat.h"
#include "common/limits.h"
#include "common/text.h"
#include "metad/calls/entry.h"
#include "metad/calls/privileges.h"
#include "metad/files/extent_map.h"
#include "metad/files/homes.h"
#include "metad/trees/ancestry.h"

namespace millrace::metad {
namespace {

constexpr size_t kMaxAuthor = 512;
constexpr size_t kMaxMessage = 64 * kKiB;
constexpr size_t kMaxListBytes = 8 * kMiB;  // A directory's snapshots must fit one response.
constexpr uint64_t kMaxManifestExtents = 16384;

absl::Status CheckOwnsDirectory(const proto::Attr& attr, const proto::Credentials& who) {
  if (!S_ISDIR(attr.mode())) return Error(ENOTDIR);
  if (ActsAsOwner(attr, who)) return absl::OkStatus();
  return Error(EPERM, "only a directory's owner may make or delete its snapshots");
}

absl::Status CheckMayAddSnapshot(Call& call, const Inode& directory, std::string_view name) {
  RETURN_IF_ERROR(CheckOwnsDirectory(directory.attr(), call.who));
  if (name.empty() || name == "." || name == "..") {
    return Error(EINVAL, absl::StrCat("a snapshot cannot be named ", Quote(name)));
  }
  RETURN_IF_ERROR(CheckName(name));
  RETURN_IF_ERROR(Ancestry(call.tables.store).CheckNamed(directory.record()));
  ASSIGN_OR_RETURN(const auto snapshots, LoadSnapshots(call.transaction.view(), directory.attr()));
  size_t bytes = 0;
  for (const proto::Snapshot& snapshot : snapshots) {
    if (snapshot.name() == name) {
      return Error(EEXIST, absl::StrCat("there is already a snapshot named ", Quote(name)));
    }
    bytes += snapshot.ByteSizeLong();
  }
  if (bytes < kMaxListBytes) return absl::OkStatus();
  return Error(EMLINK, "the directory has as many snapshots as it can: delete some");
}

// Makes the file the snapshot's, and has the snapshot hold its blobs.
absl::Status TakeManifest(Call& call, const TreeView& view, Inode& manifest) {
  if (manifest.record().maker() != call.client.value() || !S_ISREG(manifest.attr().mode())) {
    return Error(EINVAL, "the manifest is not an unnamed file of this client's");
  }
  if (!ActsAsOwner(manifest.attr(), call.who)) return Error(EPERM);
  if (manifest.attr().extent_count() > kMaxManifestExtents) {
    return Error(EFBIG, absl::StrCat("a manifest has ", kMaxManifestExtents, " extents at most"));
  }
  std::set<uint64_t> blobs;
  RETURN_IF_ERROR(ScanExtents(call.transaction.view(), manifest.record(), 0, kMaxFileSize,
                              [&](const Extent& extent) {
                                if (extent.blob && !view.HasGiven(extent.blob)) {
                                  blobs.insert(extent.blob.value());
                                }
                                return true;
                              }));
  AddName(call, manifest, proto::InodeRecord(), "");
  manifest.Change().set_mode(S_IFREG | S_IRUSR);
  manifest.Change().clear_access_acl();
  manifest.Amend().set_manifest_in(view.options().top.value());
  SetSoleHome(manifest.Amend(), view.options().top.value());
  *manifest.Amend().mutable_guards() = view.guards();
  return call.tables.snapshots.Hold(call.transaction, view.options().id,
                                    std::vector(blobs.begin(), blobs.end()));
}

absl::StatusOr<proto::Snapshot> Describe(const Call& call, const TreeView& view,
                                         const proto::Snapshot& given, const Inode& manifest) {
  if (given.author().size() > kMaxAuthor || given.message().size() > kMaxMessage) {
    return Error(E2BIG, absl::StrCat("a snapshot's message has ", FormatSize(kMaxMessage),
                                     " at most, and its author ", kMaxAuthor, " bytes"));
  }
  if (given.manifest_size() > manifest.attr().size()) {
    return Error(EINVAL, "the manifest is shorter than the snapshot says");
  }
  const TreeView::Options& options = view.options();
  proto::Snapshot snapshot = given;
  snapshot.DiscardUnknownFields();
  snapshot.set_id(options.id);
  snapshot.set_directory(options.top.value());
  snapshot.set_name(options.snapshot_name.value_or(""));
  snapshot.set_time(options.time);
  snapshot.set_author_uid(call.who.uid());
  if (given.manifest_size() == 0) snapshot.set_manifest_size(manifest.attr().size());

  proto::InodeRecord top;
  RETURN_IF_ERROR(LoadInode(view.view(), options.top, top));
  snapshot.clear_cloned_from();
  if (top.origin_id() != 0) {
    snapshot.mutable_cloned_from()->set_id(top.origin_id());
    snapshot.mutable_cloned_from()->set_path(top.origin_path());
  }
  return snapshot;
}

}  // namespace

absl::Status Perform(Call& call, const proto::OpenView& request) {
  const Tables& tables = call.tables;
  RETURN_IF_ERROR(tables.views.CheckRoom(call.client));
  ASSIGN_OR_RETURN(const Inode* const top, call.transaction.Read(InodeId(request.inode())));
  TreeView::Options options{.top = top->id(), .who = call.who, .time = call.now};
  if (request.has_snapshot_name()) {
    RETURN_IF_ERROR(CheckMayAddSnapshot(call, *top, request.snapshot_name()));
    options.snapshot_name = request.snapshot_name();
  }
  ASSIGN_OR_RETURN(const InodeId id, call.transaction.NewId());
  options.id = id.value();
  auto view = std::make_shared<TreeView>(std::move(options), call.transaction, tables.store,
                                         tables.blobs, tables.snapshots);
  // Only now, or the view might show a tree that is half deleted.
  if (S_ISDIR(top->attr().mode())) {
    ASSIGN_OR_RETURN(const Standing standing, Ancestry(tables.store).Of(top->record()));
    if (standing == Standing::kGone) return DirectoryIsGone();
  }
  RETURN_IF_ERROR(view->Start(*call.response.mutable_tree_page()));
  call.response.set_count(id.value());

  call.takes_effect = true;
  if (request.has_snapshot_name()) SnapshotTable::Begin(call.transaction, id.value());
  call.transaction.OnCommit([&views = tables.views, client = call.client, view] {
    view->SetUnlisted(view->options().snapshot_name.has_value());
    views.Add(client, view);
  });
  return absl::OkStatus();
}

absl::Status Perform(Call& call, const proto::ScanView& request) {
  ASSIGN_OR_RETURN(const auto view, call.tables.views.Find(call.client, call.who, request.view()));
  return view->Scan(request.page(), *call.response.mutable_tree_page());
}

absl::Status Perform(Call& call, const proto::CloseView& request) {
  call.tables.views.Close(call.client, request.view());
  return absl::OkStatus();
}

absl::Status Perform(Call& call, const proto::PublishSnapshot& request) {
  RETURN_IF_ERROR(call.transaction.LockTree());
  ASSIGN_OR_RETURN(const auto view, call.tables.views.Find(call.client, call.who, request.view()));
  const std::optional<std::string>& name = view->options().snapshot_name;
  if (!name || !view->IsScanned()) {
    return Error(EINVAL, "the view is not for a snapshot, or has not been scanned to its end");
  }
  ASSIGN_OR_RETURN(Inode* const directory, call.transaction.Read(view->options().top));
  RETURN_IF_ERROR(call.reach.Check(directory->record()));
  RETURN_IF_ERROR(CheckMayAddSnapshot(call, *directory, *name));
  ASSIGN_OR_RETURN(Inode* const manifest,
                   call.transaction.Read(InodeId(request.snapshot().manifest())));
  ASSIGN_OR_RETURN(proto::Snapshot snapshot, Describe(call, *view, request.snapshot(), *manifest));
  RETURN_IF_ERROR(TakeManifest(call, *view, *manifest));

  call.tables.snapshots.Publish(call.transaction, snapshot);
  directory->Change().set_snapshot_count(directory->attr().snapshot_count() + 1);
  call.subject = directory;
  *call.response.add_snapshots() = std::move(snapshot);
  call.transaction.OnCommit([&views = call.tables.views, client = call.client, view] {
    view->SetUnlisted(false);
    views.Close(client, view->options().id);
  });
  return absl::OkStatus();
}

absl::Status Perform(Call& call, const proto::ListSnapshots& request) {
  ASSIGN_OR_RETURN(call.subject, call.transaction.Read(InodeId(request.directory())));
  const proto::Attr& attr = call.subject->attr();
  if (!S_ISDIR(attr.mode())) return Error(ENOTDIR);
  RETURN_IF_ERROR(CheckAccess(attr, call.who, R_OK));
  ASSIGN_OR_RETURN(auto snapshots, LoadSnapshots(call.transaction.view(), attr));
  for (proto::Snapshot& snapshot : snapshots) *call.response.add_snapshots() = std::move(snapshot);
  return absl::OkStatus();
}

absl::Status Perform(Call& call, const proto::DeleteSnapshot& request) {
  RETURN_IF_ERROR(call.transaction.LockTree());
  ASSIGN_OR_RETURN(Inode* const directory, call.transaction.Read(InodeId(request.directory())));
  RETURN_IF_ERROR(CheckOwnsDirectory(directory->attr(), call.who));
  ASSIGN_OR_RETURN(const auto snapshots, LoadSnapshots(call.transaction.view(), directory->attr()));
  const auto snapshot = std::ranges::find_if(
      snapshots, [&](const proto::Snapshot& other) { return other.name() == request.name(); });
  if (snapshot == snapshots.end()) {
    return Error(ENOENT, absl::StrCat("there is no snapshot named ",
                                      Quote(request.name().substr(0, kMaxNameLength))));
  }
  ASSIGN_OR_RETURN(Inode* const manifest, call.transaction.Read(InodeId(snapshot->manifest())));
  manifest->Amend().clear_manifest_in();
  DropName(call, *manifest, directory->record());
  call.tables.snapshots.Delete(call.transaction, *snapshot);
  directory->Change().set_snapshot_count(directory->attr().snapshot_count() - 1);
  call.subject = directory;
  return absl::OkStatus();
}

}  // namespace millrace::metad
