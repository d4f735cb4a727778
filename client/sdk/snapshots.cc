// Client: work on whole trees. And Snapshot, which is a Client whose paths start in one.

#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>

#include "absl/strings/str_cat.h"
#include "client/path_walk.h"
#include "client/sdk/state.h"
#include "client/trees/operations.h"
#include "common/error.h"
#include "common/machine.h"
#include "common/text.h"

namespace millrace {
namespace {

using client::Context;
using client::FileSystem;
using client::FrozenTree;
using client::NodePtr;

constexpr int kMaxAttempts = 3;

// A restart of metad ends the view that the work was reading, so it starts again.
template <typename Work>
auto Persist(const Client::State& state, Work work) {
  for (int attempt = 1;; ++attempt) {
    Context context = state.NewContext();
    auto result = work(*state.files, context);
    absl::Status status;
    if constexpr (std::is_same_v<decltype(result), absl::Status>) {
      status = result;
    } else {
      status = result.status();
    }
    if (ErrnoOf(status) != ESTALE || attempt == kMaxAttempts) return result;
  }
}

std::string Author() {
  std::array<char, 4096> buffer{};
  passwd entry{};
  passwd* found = nullptr;
  getpwuid_r(geteuid(), &entry, buffer.data(), buffer.size(), &found);
  return absl::StrCat(found != nullptr ? found->pw_name : absl::StrCat(geteuid()), "@", HostName());
}

SnapshotInfo InfoOfSnapshot(const proto::Snapshot& record) {
  SnapshotInfo info{.id = record.id(),
                    .name = record.name(),
                    .time = absl::FromUnixNanos(record.time()),
                    .author = record.author(),
                    .author_uid = record.author_uid(),
                    .message = record.message(),
                    .files = record.files(),
                    .bytes = record.bytes(),
                    .manifest_bytes = record.manifest_size()};
  if (record.cloned_from().id() != 0) {
    info.cloned_from = {.id = record.cloned_from().id(), .path = record.cloned_from().path()};
  }
  return info;
}

absl::StatusOr<InodeId> FindLiveDirectory(FileSystem& files, Context& context,
                                          std::string_view path) {
  ASSIGN_OR_RETURN(const NodePtr node, Find(files, context, path));
  if (!S_ISDIR(node->attr.mode())) return Error(ENOTDIR, "only directories have snapshots");
  if (!client::IsLive(node->id())) {
    return Error(EROFS, "name the directory that has the snapshots, without .snapshots");
  }
  return node->id();
}

absl::StatusOr<std::shared_ptr<FrozenTree>> OpenByName(FileSystem& files, Context& context,
                                                       InodeId directory, std::string_view name) {
  ASSIGN_OR_RETURN(const client::SnapshotListPtr list, files.snapshots().List(context, directory));
  const proto::Snapshot* snapshot = list->Find(name);
  if (snapshot == nullptr) return Error(ENOENT, "it has no snapshot named " + Quote(name));
  return files.snapshots().Open(context, *snapshot);
}

}  // namespace

struct Snapshot::State {
  Client inside;
  std::shared_ptr<FrozenTree> tree;
  SnapshotInfo info;
  absl::Status listable;
};

absl::StatusOr<SnapshotInfo> Client::CreateSnapshot(std::string_view directory,
                                                    std::string_view name, std::string_view message,
                                                    const OnProgress& progress) const {
  const auto work = [&](FileSystem& files, Context& context) -> absl::StatusOr<SnapshotInfo> {
    ASSIGN_OR_RETURN(const InodeId inode, FindLiveDirectory(files, context, directory));
    proto::Snapshot record;
    record.set_directory(inode.value());
    record.set_name(name);
    record.set_author(Author());
    record.set_message(message);
    ASSIGN_OR_RETURN(record, client::CreateSnapshot(files, context, record, progress));
    return InfoOfSnapshot(record);
  };
  return About(directory, Persist(*state_, work));
}

absl::StatusOr<std::vector<SnapshotInfo>> Client::ListSnapshots(std::string_view directory) const {
  const auto work = [&](FileSystem& files,
                        Context& context) -> absl::StatusOr<std::vector<SnapshotInfo>> {
    ASSIGN_OR_RETURN(const InodeId inode, FindLiveDirectory(files, context, directory));
    ASSIGN_OR_RETURN(const client::SnapshotListPtr list, files.snapshots().List(context, inode));
    std::vector<SnapshotInfo> infos;
    std::ranges::transform(list->snapshots, std::back_inserter(infos), InfoOfSnapshot);
    std::ranges::stable_sort(infos, {}, &SnapshotInfo::time);
    return infos;
  };
  return About(directory, Persist(*state_, work));
}

absl::StatusOr<Snapshot> Client::OpenSnapshot(std::string_view path) const {
  const auto work = [&](FileSystem& files, Context& context) -> absl::StatusOr<Snapshot> {
    ASSIGN_OR_RETURN(const NodePtr root, Find(files, context, path));
    if (!client::IsFrozen(root->id()) || client::EntryOf(root->id()) != 0) {
      return Error(EINVAL, "a snapshot's path is DIR/.snapshots/NAME");
    }
    ASSIGN_OR_RETURN(const auto tree, files.snapshots().Open(context, root->id()));
    auto inside = std::make_shared<State>(*state_);
    inside->snapshot = tree;
    return Snapshot(std::make_shared<Snapshot::State>(
        Snapshot::State{.inside = Client(std::move(inside)),
                        .tree = tree,
                        .info = InfoOfSnapshot(tree->record()),
                        .listable = tree->CheckMayListAll(context.who)}));
  };
  return About(path, Persist(*state_, work));
}

absl::Status Client::DiffSnapshots(std::string_view directory, std::string_view from,
                                   std::string_view to,
                                   const std::function<bool(const Difference&)>& visit) const {
  const auto work = [&](FileSystem& files, Context context) -> absl::Status {
    ASSIGN_OR_RETURN(const InodeId inode, FindLiveDirectory(files, context, directory));
    ASSIGN_OR_RETURN(const auto before, OpenByName(files, context, inode, from));
    ASSIGN_OR_RETURN(const auto after, OpenByName(files, context, inode, to));
    return DiffTrees(context, *before, *after, visit);
  };
  return About(directory, work(*state_->files, state_->NewContext()));
}

absl::Status Client::RestoreSnapshot(std::string_view directory, std::string_view name,
                                     const OnProgress& progress) const {
  const auto work = [&](FileSystem& files, Context& context) -> absl::Status {
    ASSIGN_OR_RETURN(const InodeId inode, FindLiveDirectory(files, context, directory));
    ASSIGN_OR_RETURN(const auto tree, OpenByName(files, context, inode, name));
    return CloneTree(files, context, tree->InodeOf(0), inode, {}, progress);
  };
  return About(directory, Persist(*state_, work));
}

absl::Status Client::DeleteSnapshot(std::string_view directory, std::string_view name) const {
  const auto work = [&](FileSystem& files, Context& context) -> absl::Status {
    ASSIGN_OR_RETURN(const InodeId inode, FindLiveDirectory(files, context, directory));
    proto::Request request = context.NewRequest();
    request.mutable_delete_snapshot()->set_directory(inode.value());
    request.mutable_delete_snapshot()->set_name(name);
    RETURN_IF_ERROR(files.data_path().metadata.Ask(context, std::move(request)).status());
    // This client's own readers learn of it now, and not only once a chunk is missing.
    files.snapshots().List(context, inode).IgnoreError();
    return absl::OkStatus();
  };
  return About(directory, Persist(*state_, work));
}

absl::Status Client::Clone(std::string_view from, std::string_view to,
                           const OnProgress& progress) const {
  return Persist(*state_, [&](FileSystem& files, Context& context) -> absl::Status {
    ASSIGN_OR_RETURN(const NodePtr source, About(from, Find(files, context, from)));
    ASSIGN_OR_RETURN(const client::Place target,
                     About(to, Walk(files, context, to, client::LastLink::kKeep)));
    if (target.node != nullptr) return About(to, Error(EEXIST));
    if (target.ends_in_slash && !S_ISDIR(source->attr.mode())) return About(to, Error(ENOTDIR));
    return WithContext(
        CloneTree(files, context, source->id(), target.directory, target.name, progress),
        "cannot clone " + Quote(from) + " to " + Quote(to));
  });
}

absl::Status Client::ApplyLayout(std::string_view path, const Layout& layout,
                                 const OnProgress& progress) const {
  const auto work = [&](FileSystem& files, Context& context) -> absl::Status {
    ASSIGN_OR_RETURN(const NodePtr root, Find(files, context, path));
    return client::ApplyLayout(files, context, root->id(), ProtoOf(layout), progress);
  };
  return About(path, Persist(*state_, work));
}

absl::StatusOr<std::vector<uint64_t>> Client::ListBlobs(std::string_view path,
                                                        const OnProgress& progress) const {
  const auto work = [&](FileSystem& files,
                        Context& context) -> absl::StatusOr<std::vector<uint64_t>> {
    ASSIGN_OR_RETURN(const NodePtr root, Find(files, context, path));
    return client::ListBlobs(files, context, root->id(), progress);
  };
  return About(path, Persist(*state_, work));
}

Snapshot::Snapshot(std::shared_ptr<const State> state) : state_(std::move(state)) {}

const SnapshotInfo& Snapshot::info() const { return state_->info; }

uint64_t Snapshot::regular_files() const { return state_->tree->manifest().file_count(); }

absl::StatusOr<std::string> Snapshot::PathOfFile(uint64_t index) const {
  RETURN_IF_ERROR(state_->listable);
  const client::Manifest& manifest = state_->tree->manifest();
  ASSIGN_OR_RETURN(const uint32_t entry, manifest.File(index));
  return manifest.PathOf(entry);
}

absl::StatusOr<File> Snapshot::Open(std::string_view path) const {
  return state_->inside.Open(path);
}

std::vector<absl::StatusOr<std::string>> Snapshot::ReadMany(
    std::span<const ReadRequest> requests) const {
  return state_->inside.ReadMany(requests);
}

absl::StatusOr<FileInfo> Snapshot::Stat(std::string_view path) const {
  return state_->inside.Stat(path);
}

absl::Status Snapshot::List(std::string_view path,
                            const std::function<bool(const DirectoryEntry&)>& visit) const {
  return state_->inside.List(path, visit);
}

absl::StatusOr<std::vector<DirectoryEntry>> Snapshot::List(std::string_view path) const {
  return state_->inside.List(path);
}

absl::StatusOr<std::string> Snapshot::ReadSymlink(std::string_view path) const {
  return state_->inside.ReadSymlink(path);
}

}  // namespace millrace
