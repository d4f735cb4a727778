// The files of a dataset in a live directory. Only their paths are kept, and each read looks its
// file up again, under the same leases as any other.

#include <sys/stat.h>

#include <algorithm>

#include "client/datasets/file_list.h"
#include "client/path_walk.h"
#include "common/checksum.h"
#include "common/error.h"
#include "common/text.h"

namespace millrace::client {
namespace {

uint64_t StampOf(const proto::Attr& attr) {
  return FingerprintNumbers(
      0, std::array{attr.inode(), attr.size(), static_cast<uint64_t>(attr.mtime())});
}

class LiveFiles final : public FileList {
 public:
  LiveFiles(Record record, FileSystem& files)
      : FileList(std::move(record)), list_(this->record()->live()), files_(files) {}

  uint64_t size() const override { return list_.path_ends_size(); }

  uint64_t Fingerprint() const override {
    uint64_t hash = FingerprintNumbers(Fingerprint64(0, record()->cluster()),
                                       std::array{record()->directory()});
    hash = FingerprintNumbers(Fingerprint64(hash, list_.paths()), list_.path_ends());
    return FingerprintNumbers(hash, list_.sizes());
  }
  uint64_t Version() const override {
    return FingerprintNumbers(Fingerprint() ^ list_.versions(), list_.stamps());
  }

  absl::StatusOr<std::string> PathOf(uint64_t file) const override {
    return std::string(Path(file));
  }
  absl::StatusOr<uint64_t> SizeOf(uint64_t file) const override {
    return list_.sizes().data()[file];
  }
  bool IsAsListed(uint64_t file, const Node& node) const override {
    return list_.stamps().data()[file] == StampOf(node.attr);
  }

  absl::StatusOr<NodePtr> NodeAt(Context& context, uint64_t file, uint64_t offset,
                                 bool again) const override {
    context.beneath = InodeId(record()->directory());
    ASSIGN_OR_RETURN(NodePtr node, client::Find(files_, context, Path(file)));
    if (!S_ISREG(node->attr.mode()) || offset >= node->attr.size() ||
        (node->map != nullptr && node->map->Covers(offset))) {
      return node;
    }
    // They cover the file from its start, one after another.
    std::vector<NodePtr> parts = again ? std::vector<NodePtr>() : kept_.Find(file);
    const auto is_current = [&](const NodePtr& part) {
      return part->id() == node->id() && part->attr.version() == node->attr.version();
    };
    if (!std::ranges::all_of(parts, is_current)) parts.clear();
    while (parts.empty() || parts.back()->map->end <= offset) {
      ASSIGN_OR_RETURN(
          const Answer answer,
          files_.Of(node->id())
              .GetExtents(context, node->id(), parts.empty() ? 0 : parts.back()->map->end));
      if (!is_current(answer.node)) return node;  // It will be read through a handle.
      parts.push_back(answer.node);
      kept_.Put(file, parts);
    }
    return *std::ranges::upper_bound(parts, offset, {},
                                     [](const NodePtr& part) { return part->map->end; });
  }

 private:
  std::string_view Path(uint64_t file) const {
    const uint64_t* const ends = list_.path_ends().data();
    const uint64_t begin = file == 0 ? 0 : ends[file - 1];
    return std::string_view(list_.paths()).substr(begin, ends[file] - begin);
  }

  const proto::FileList::Live& list_;
  FileSystem& files_;
};

struct Listed {
  std::string path;  // With a slash at the end, if it is a directory's.
  InodeId inode;
  uint64_t size = 0;
  uint64_t stamp = 0;
  uint64_t version = 0;
};

Listed Note(std::string path, const proto::Attr& attr) {
  return {std::move(path), InodeId(attr.inode()), attr.size(), StampOf(attr), attr.data_version()};
}

// Pushes the directory's entries, the first last.
absl::Status PushEntries(FileSystem& files, Context& context, const Listed& directory,
                         const PathFilter& filter, std::vector<Listed>& stack) {
  const auto start = std::ssize(stack);
  Pages pages = files.List(directory.inode);
  for (uint64_t cursor = 0;;) {
    context.patience.NoteProgress();
    RETURN_IF_ERROR(context.patience.CheckInterrupt());
    ASSIGN_OR_RETURN(const Answer page, pages.Get(context, cursor));
    for (int i = 0; i < std::ssize(page.entries); ++i) {
      const proto::Listing::Entry& entry = page.response.listing().entries(i);
      if (page.entries[i] == nullptr) return Error(EACCES);
      const proto::Attr& attr = page.entries[i]->attr;
      std::string path = directory.path + entry.name();
      if (S_ISDIR(attr.mode())) stack.push_back(Note(path + "/", attr));
      if (S_ISREG(attr.mode()) && filter.Takes(path)) stack.push_back(Note(std::move(path), attr));
      cursor = entry.cursor();
    }
    if (page.response.listing().finished()) break;
  }
  std::ranges::sort(stack.begin() + start, stack.end(), std::greater(), &Listed::path);
  return absl::OkStatus();
}

}  // namespace

absl::Status ListLiveFiles(FileSystem& files, Context& context, const Place& top,
                           const PathFilter& filter, proto::FileList& list) {
  RETURN_IF_ERROR(files.FlushAll(context));
  const bool is_directory = S_ISDIR(top.node->attr.mode());
  list.set_directory((is_directory ? top.node->id() : top.directory).value());
  proto::FileList::Live& live = *list.mutable_live();
  for (std::vector<Listed> stack = {Note(is_directory ? "" : top.name, top.node->attr)};
       !stack.empty();) {
    const Listed next = std::move(stack.back());
    stack.pop_back();
    if (next.path.empty() || next.path.ends_with('/')) {
      const absl::Status listed = PushEntries(files, context, next, filter, stack);
      RETURN_IF_ERROR(next.path.empty() ? listed : WithContext(listed, Quote(next.path)));
      continue;
    }
    live.mutable_paths()->append(next.path);
    live.add_path_ends(live.paths().size());
    live.add_sizes(next.size);
    live.add_stamps(next.stamp);
    live.set_versions(FingerprintNumbers(live.versions(), std::array{next.version}));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<FileList>> OpenLiveFiles(FileSystem& files,
                                                        FileList::Record record) {
  const proto::FileList::Live& live = record->live();
  const auto& ends = live.path_ends();
  if (live.sizes_size() != ends.size() || live.stamps_size() != ends.size() ||
      !std::ranges::is_sorted(ends) || (!ends.empty() && *ends.rbegin() > live.paths().size())) {
    return Error(EINVAL, "the dataset's list of files is damaged");
  }
  return std::make_unique<LiveFiles>(std::move(record), files);
}

}  // namespace millrace::client
