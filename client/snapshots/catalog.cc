#include "client/snapshots/catalog.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "common/error.h"
#include "common/permission.h"

namespace millrace::client {
namespace {

constexpr size_t kMaxRecentTrees = 64;

}  // namespace

const proto::Snapshot* SnapshotList::Find(std::string_view name) const {
  const auto found = std::ranges::find(snapshots, name, &proto::Snapshot::name);
  return found == snapshots.end() ? nullptr : &*found;
}

absl::StatusOr<SnapshotListPtr> Catalog::List(Context& context, InodeId directory) {
  ASSIGN_OR_RETURN(NodePtr node, path_.metadata.Get(context, directory));
  if (!S_ISDIR(node->attr.mode())) return Error(ENOTDIR);
  if (!MayAccess(node->attr, context.who, R_OK | X_OK)) return Error(EACCES);
  if (SnapshotListPtr cached = Cached(directory);
      cached != nullptr && cached->directory->attr.version() >= node->attr.version()) {
    return cached;
  }
  auto list = std::make_shared<SnapshotList>(SnapshotList{.directory = std::move(node)});
  if (list->directory->attr.snapshot_count() != 0) {
    proto::Request request = context.NewRequest();
    request.mutable_list_snapshots()->set_directory(directory.value());
    ASSIGN_OR_RETURN(const Answer answer, path_.metadata.Ask(context, std::move(request)));
    if (answer.node == nullptr) return Incomplete();
    list->directory = answer.node;
    list->snapshots.assign(answer.response.snapshots().begin(), answer.response.snapshots().end());
    std::ranges::sort(list->snapshots, {}, &proto::Snapshot::id);
  }
  Absorb(list);
  return list;
}

SnapshotListPtr Catalog::Cached(InodeId directory) const {
  const std::scoped_lock lock(mutex_);
  const auto found = lists_.find(directory);
  return found == lists_.end() ? nullptr : found->second;
}

void Catalog::Absorb(const SnapshotListPtr& list) {
  const std::scoped_lock lock(mutex_);
  const InodeId directory = list->directory->id();
  if (const auto old = lists_.find(directory); old != lists_.end()) {
    if (old->second->directory->attr.version() >= list->directory->attr.version()) return;
    for (const proto::Snapshot& snapshot : old->second->snapshots) {
      if (std::ranges::binary_search(list->snapshots, snapshot.id(), {}, &proto::Snapshot::id)) {
        continue;
      }
      const auto known = known_.find(TagOf(snapshot.id()));
      if (known == known_.end() || known->second->record.id() != snapshot.id()) continue;
      if (const auto tree = known_.extract(known).mapped()->tree.lock()) {
        tree->NoteDeleted();
        std::erase(recent_, tree);
      }
    }
    lists_.erase(old);
  }
  if (!list->snapshots.empty()) lists_[directory] = list;
  for (const proto::Snapshot& snapshot : list->snapshots) {
    std::shared_ptr<Known>& known = known_[TagOf(snapshot.id())];
    if (known != nullptr) continue;
    known = std::make_shared<Known>();
    known->record = snapshot;
  }
}

absl::StatusOr<std::shared_ptr<FrozenTree>> Catalog::Open(Context& context,
                                                          const proto::Snapshot& snapshot) {
  ASSIGN_OR_RETURN(auto tree, Open(context, FrozenInode(snapshot.id(), 0)));
  if (tree->record().id() == snapshot.id()) return tree;
  return Error(EOVERFLOW, "this client has given the snapshot's inode numbers to another");
}

absl::StatusOr<std::shared_ptr<FrozenTree>> Catalog::Open(Context& context, InodeId frozen) {
  std::unique_lock lock(mutex_);
  const auto found = known_.find(TagOf(frozen));
  if (found == known_.end()) return SnapshotDeleted();
  std::shared_ptr<FrozenTree> tree = found->second->tree.lock();
  if (tree == nullptr) {
    const std::shared_ptr<Known> known = found->second;
    lock.unlock();
    ASSIGN_OR_RETURN(const Turn::Held turn, known->opening.Take(context.patience));
    lock.lock();
    tree = known->tree.lock();
    if (tree == nullptr) {
      lock.unlock();
      ASSIGN_OR_RETURN(tree, FrozenTree::Open(path_, manifests_, context, known->record));
      lock.lock();
      known->tree = recent_.emplace_back(tree);
      if (recent_.size() > kMaxRecentTrees) recent_.pop_front();
    }
  }
  if (tree->known_deleted()) return SnapshotDeleted();
  return tree;
}

absl::Duration Catalog::TrustLeft(InodeId directory, std::string_view name, InodeId root) const {
  const SnapshotListPtr list = Cached(directory);
  const proto::Snapshot* snapshot = list != nullptr ? list->Find(name) : nullptr;
  if (snapshot == nullptr || FrozenInode(snapshot->id(), 0) != root) return absl::ZeroDuration();
  return leases_.TrustLeft(list->directory->attr);
}

}  // namespace millrace::client
