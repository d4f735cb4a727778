// The files of a dataset in a snapshot. Those under a directory are a range of the manifest's file
// table, so without patterns opening takes two binary searches.

#include <sys/stat.h>

#include <algorithm>

#include "client/datasets/file_list.h"
#include "client/path_walk.h"
#include "common/checksum.h"
#include "common/error.h"
#include "common/limits.h"

namespace millrace::client {
namespace {

// Whether the file may have so many extents or segments that decoding them for each sample shows.
bool IsWorthCaching(const proto::Attr& file) {
  return file.extent_count() >= 4 || file.size() > 4 * kMiB;
}

class FrozenFiles final : public FileList {
 public:
  FrozenFiles(Record record, std::shared_ptr<FrozenTree> tree)
      : FileList(std::move(record)), list_(this->record()->frozen()), tree_(std::move(tree)) {}

  uint64_t size() const override {
    return list_.count() != 0 ? list_.count() : list_.entries_size();
  }

  uint64_t Fingerprint() const override {
    const uint64_t start =
        FingerprintNumbers(Fingerprint64(0, record()->cluster()),
                           std::array<uint64_t, 3>{list_.snapshot(), list_.first(), list_.count()});
    return Fingerprint64(start, {reinterpret_cast<const char*>(list_.entries().data()),
                                 list_.entries_size() * sizeof(uint32_t)});
  }
  uint64_t Version() const override { return Fingerprint(); }

  absl::StatusOr<std::string> PathOf(uint64_t file) const override {
    ASSIGN_OR_RETURN(const uint32_t entry, EntryAt(file));
    ASSIGN_OR_RETURN(std::string path, tree_->manifest().PathOf(entry));
    return path.erase(0, list_.prefix_length());
  }

  absl::StatusOr<uint64_t> SizeOf(uint64_t file) const override {
    ASSIGN_OR_RETURN(const Manifest::Entry entry, Describe(file));
    return entry.attr.size();
  }

  bool IsAsListed(uint64_t /*file*/, const Node& /*node*/) const override { return true; }

  absl::StatusOr<NodePtr> NodeAt(Context& /*context*/, uint64_t file, uint64_t /*offset*/,
                                 bool again) const override {
    if (tree_->known_deleted()) return SnapshotDeleted();
    ASSIGN_OR_RETURN(Manifest::Entry entry, Describe(file));
    if (!IsWorthCaching(entry.attr)) return tree_->NodeOf(std::move(entry), UINT64_MAX);
    // A read may have failed because a blob has moved.
    if (const std::vector<NodePtr> cached = kept_.Find(file); !cached.empty() && !again)
      return cached.front();
    ASSIGN_OR_RETURN(NodePtr node, tree_->NodeOf(std::move(entry), UINT64_MAX));
    if (node->map != nullptr) kept_.Put(file, {node});
    return node;
  }

 private:
  absl::StatusOr<uint32_t> EntryAt(uint64_t file) const {
    if (list_.count() == 0) return list_.entries(static_cast<int>(file));
    return tree_->manifest().File(list_.first() + file);
  }

  absl::StatusOr<Manifest::Entry> Describe(uint64_t file) const {
    ASSIGN_OR_RETURN(const uint32_t entry, EntryAt(file));
    return tree_->manifest().Get(entry);
  }

  const proto::FileList::Frozen& list_;
  const std::shared_ptr<FrozenTree> tree_;
};

// How many files come before `path`.
absl::StatusOr<uint32_t> FilesBefore(const Manifest& manifest, std::string_view path) {
  uint32_t low = 0;
  for (uint32_t high = manifest.file_count(); low < high;) {
    const uint32_t middle = low + ((high - low) / 2);
    ASSIGN_OR_RETURN(const uint32_t entry, manifest.File(middle));
    ASSIGN_OR_RETURN(const std::string found, manifest.PathOf(entry));
    if (found < path) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

absl::Status ApplyFilter(const Manifest& manifest, const PathFilter& filter,
                         proto::FileList::Frozen& list) {
  const bool needs_directories = filter.needs_directories();
  std::string path;
  for (uint32_t file = list.first(); file < list.first() + list.count(); ++file) {
    ASSIGN_OR_RETURN(const uint32_t entry, manifest.File(file));
    if (needs_directories) {
      ASSIGN_OR_RETURN(path, manifest.PathOf(entry));
      path.erase(0, list.prefix_length());
    } else {
      ASSIGN_OR_RETURN(path, manifest.NameOf(entry));
    }
    if (filter.Takes(path)) list.add_entries(entry);
  }
  if (std::cmp_equal(list.entries_size(), list.count())) {
    list.clear_entries();
  } else {
    list.clear_first();
    list.clear_count();
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status ListFrozenFiles(FileSystem& files, Context& context, const Place& top,
                             const PathFilter& filter, proto::FileList& list) {
  ASSIGN_OR_RETURN(const auto tree, files.snapshots().Open(context, top.node->id()));
  const Manifest& manifest = tree->manifest();
  const bool is_directory = S_ISDIR(top.node->attr.mode());
  ASSIGN_OR_RETURN(std::string prefix,
                   manifest.PathOf(EntryOf(is_directory ? top.node->id() : top.directory)));
  if (!prefix.empty()) prefix += '/';
  list.set_directory(tree->record().directory());
  proto::FileList::Frozen& frozen = *list.mutable_frozen();
  frozen.set_snapshot(tree->record().id());
  frozen.set_prefix_length(prefix.size());

  ASSIGN_OR_RETURN(const uint32_t first,
                   FilesBefore(manifest, is_directory ? prefix : prefix + top.name));
  frozen.set_first(first);
  if (!is_directory) {
    frozen.set_count(1);
    return absl::OkStatus();
  }
  RETURN_IF_ERROR(tree->CheckMayListAll(context.who, prefix));
  uint32_t end = manifest.file_count();
  if (!prefix.empty()) {
    ++prefix.back();
    ASSIGN_OR_RETURN(end, FilesBefore(manifest, prefix));
  }
  frozen.set_count(end - std::min(first, end));
  return filter.takes_all() ? absl::OkStatus() : ApplyFilter(manifest, filter, frozen);
}

absl::StatusOr<std::unique_ptr<FileList>> OpenFrozenFiles(FileSystem& files, Context& context,
                                                          FileList::Record record) {
  ASSIGN_OR_RETURN(const SnapshotListPtr list,
                   files.snapshots().List(context, InodeId(record->directory())));
  const auto found =
      std::ranges::find(list->snapshots, record->frozen().snapshot(), &proto::Snapshot::id);
  if (found == list->snapshots.end()) return SnapshotDeleted();
  ASSIGN_OR_RETURN(auto tree, files.snapshots().Open(context, *found));
  return std::make_unique<FrozenFiles>(std::move(record), std::move(tree));
}

}  // namespace millrace::client
