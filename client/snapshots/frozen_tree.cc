#include "client/snapshots/frozen_tree.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/error.h"
#include "common/permission.h"
#include "common/text.h"

namespace millrace::client {

static_assert(kFrozenEntryBits == manifest_format::kEntryBits);

constexpr absl::Duration kAskBriefly = absl::Milliseconds(500);

absl::Status SnapshotDeleted() { return Error(ESTALE, "the snapshot has been deleted"); }

absl::StatusOr<std::shared_ptr<FrozenTree>> FrozenTree::Open(const DataPath& path,
                                                             const ManifestCache& cache,
                                                             Context& context,
                                                             proto::Snapshot record) {
  std::shared_ptr<FrozenTree> tree(new FrozenTree(path, std::move(record)));
  RETURN_IF_ERROR(tree->FetchExtents(context));
  RETURN_IF_ERROR(tree->MapIndex(cache, context));
  return tree;
}

absl::Status FrozenTree::FetchExtents(Context& context) {
  auto all = std::make_shared<ExtentMap>(ExtentMap{.end = kMaxFileSize});
  for (uint64_t offset = 0; offset < record_.manifest_size();) {
    const absl::StatusOr<Answer> answer =
        path_.metadata.GetExtents(context, InodeId(record_.manifest()), offset);
    if (ErrnoOf(answer.status()) == ESTALE) return SnapshotDeleted();
    RETURN_IF_ERROR(answer.status());
    const ExtentMap& map = *answer->node->map;
    for (const Extent& extent : map.Overlapping(offset, map.end)) {
      all->extents.push_back(extent);
      offset = extent.end();
    }
    offset = std::max(offset, map.end);
    context.patience.NoteProgress();
  }
  manifest_extents_ = std::move(all);
  return absl::OkStatus();
}

absl::Status FrozenTree::MapIndex(const ManifestCache& cache, Context& context) {
  const uint64_t size = record_.manifest_size();
  auto file = std::make_shared<Node>(Node{.map = manifest_extents_});
  file->attr.set_size(size);
  FrozenReader reader(*this, std::move(file));

  std::string tail(std::min<uint64_t>(size, sizeof(manifest_format::Footer)), '\0');
  RETURN_IF_ERROR(reader.ReadExactly(context, size - tail.size(), tail));
  ASSIGN_OR_RETURN(const manifest_format::Footer footer, Manifest::ParseFooter(tail));
  if (footer.packed_size + footer.index_size() != size) {
    return Error(EIO, "the snapshot's manifest is damaged (its size)");
  }

  // The salt is random, so it also tells apart the snapshots of different clusters.
  const std::string key = absl::StrCat(record_.id(), "-", absl::Hex(footer.salt, absl::kZeroPad16));
  const auto fetch = [&](uint64_t offset, std::span<char> buffer) {
    return reader.ReadExactly(context, footer.packed_size + offset, buffer);
  };
  ASSIGN_OR_RETURN(mapping_, cache.Get(key, footer.index_size(), fetch, context.patience));
  if (!mapping_->bytes().ends_with(tail)) {
    cache.Discard(key);
    ASSIGN_OR_RETURN(mapping_, cache.Get(key, footer.index_size(), fetch, context.patience));
  }
  // The damage may be to this machine's copy alone, so the next to open it fetches another.
  ASSIGN_OR_RETURN(manifest_,
                   Manifest::Open(mapping_->bytes(), [&cache, key] { cache.Discard(key); }));
  return absl::OkStatus();
}

absl::StatusOr<ExtentMapPtr> FrozenTree::Extents(const Manifest::Entry& entry) const {
  ASSIGN_OR_RETURN(ExtentMapPtr map, manifest_->Extents(entry, *manifest_extents_));
  return moved_.Update(std::move(map));
}

absl::StatusOr<NodePtr> FrozenTree::NodeOf(Manifest::Entry entry, uint64_t max_extents) const {
  auto node = std::make_shared<Node>();
  InodeId parent;
  if (entry.identity == 0) {
    parent = SnapshotListOf(InodeId(record_.directory()));
  } else if (S_ISDIR(entry.attr.mode())) {
    ASSIGN_OR_RETURN(const uint32_t above, manifest_->DirectoryEntry(entry.parent));
    parent = InodeOf(above);
  } else if (S_ISREG(entry.attr.mode()) && entry.attr.extent_count() <= max_extents) {
    ASSIGN_OR_RETURN(node->map, Extents(entry));
  }
  node->attr = std::move(entry.attr);
  node->attr.set_inode(InodeOf(entry.identity).value());
  node->attr.set_parent(parent.value());
  return node;
}

absl::Status FrozenTree::CheckMayListAll(const proto::Credentials& who,
                                         std::string_view prefix) const {
  if (who.uid() == 0) return absl::OkStatus();
  for (uint32_t directory = 0; directory < manifest_->directory_count(); ++directory) {
    ASSIGN_OR_RETURN(const uint32_t number, manifest_->DirectoryEntry(directory));
    ASSIGN_OR_RETURN(const Manifest::Entry entry, manifest_->Get(number));
    if (entry.attr.size() == 0 || MayAccess(entry.attr, who, R_OK | X_OK)) continue;
    ASSIGN_OR_RETURN(const std::string path, manifest_->PathOf(number));
    if ((path + "/").starts_with(prefix)) return WithContext(Error(EACCES), Quote(path + "/"));
  }
  return absl::OkStatus();
}

absl::Status FrozenTree::CheckExists(Context& context) {
  proto::Request request = context.NewRequest();
  request.mutable_list_snapshots()->set_directory(record_.directory());
  const absl::StatusOr<Answer> answer = path_.metadata.Ask(context, std::move(request));
  if (ErrnoOf(answer.status()) != ESTALE) {
    RETURN_IF_ERROR(answer.status());
    if (std::ranges::count(answer->response.snapshots(), record_.id(), &proto::Snapshot::id) != 0) {
      return absl::OkStatus();
    }
  }
  NoteDeleted();
  return SnapshotDeleted();
}

absl::Status FrozenReader::ReadExactly(Context& context, uint64_t offset, std::span<char> buffer) {
  ASSIGN_OR_RETURN(const Bytes bytes, Read(context, offset, buffer.size()));
  if (bytes.size != buffer.size()) return Error(EIO, "a file of the snapshot ends too soon");
  bytes.CopyTo(buffer.data());
  context.patience.NoteProgress();
  return absl::OkStatus();
}

absl::StatusOr<FileReader::View> FrozenReader::Look(Context&, uint64_t) {
  if (tree_.known_deleted()) return SnapshotDeleted();
  const std::scoped_lock lock(mutex_);
  return View{.node = node_, .map = map_};
}

absl::StatusOr<FileReader::View> FrozenReader::LookAgain(Context& context, uint64_t offset,
                                                         const absl::Status& failure) {
  if (tree_.known_deleted()) return SnapshotDeleted();
  // While metad is away, a target that is only slow may yet answer.
  Patience briefly = context.patience.Renewed(kAskBriefly);
  const absl::StatusOr<bool> all_exist = tree_.moved().Fetch(
      path().metadata.session(), ErrnoOf(failure) == EHOSTUNREACH ? briefly : context.patience,
      *node_->map, offset);
  if (!all_exist.ok() && (ErrnoOf(all_exist.status()) == EINTR || ErrnoOf(failure) != EHOSTUNREACH))
    return all_exist.status();
  if (!all_exist.value_or(true)) RETURN_IF_ERROR(tree_.CheckExists(context));
  {
    const std::scoped_lock lock(mutex_);
    map_ = tree_.moved().Update(map_);
  }
  return Look(context, offset);
}

}  // namespace millrace::client
