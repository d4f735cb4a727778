#include "client/datasets/file_list.h"

#include <fnmatch.h>
#include <sys/stat.h>

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "client/path_walk.h"
#include "common/error.h"
#include "common/limits.h"
#include "common/text.h"

namespace millrace::client {
namespace {

constexpr size_t kMaxCachedBytes = 64 * kMiB;

bool HasSlash(const std::string& pattern) { return absl::StrContains(pattern, '/'); }

}  // namespace

PathFilter::PathFilter(const std::vector<std::string>& patterns)
    : patterns_(patterns), bytewise_(newlocale(LC_ALL_MASK, "C", nullptr)) {}

PathFilter::~PathFilter() { freelocale(bytewise_); }

bool PathFilter::needs_directories() const { return std::ranges::any_of(patterns_, HasSlash); }

bool PathFilter::Takes(const std::string& path) const {
  const char* const name = path.c_str() + (path.rfind('/') + 1);
  const locale_t before = uselocale(bytewise_);
  const bool takes =
      takes_all() || std::ranges::any_of(patterns_, [&](const std::string& pattern) {
        return fnmatch(pattern.c_str(), HasSlash(pattern) ? path.c_str() : name, 0) == 0;
      });
  uselocale(before);
  return takes;
}

absl::StatusOr<FileList::Record> FileList::Find(FileSystem& files, Context& context,
                                                std::string_view path,
                                                const std::vector<std::string>& include) {
  ASSIGN_OR_RETURN(const Place top, Walk(files, context, path, LastLink::kFollow));
  if (top.node == nullptr) return Error(ENOENT);
  const bool is_directory = S_ISDIR(top.node->attr.mode());
  if (!is_directory && !S_ISREG(top.node->attr.mode())) return Error(ENOTDIR);
  if (IsSnapshotList(top.node->id()))
    return Error(EINVAL, "name one snapshot, as in .snapshots/NAME");

  auto list = std::make_shared<proto::FileList>();
  list->set_cluster(files.config().id);
  if (is_directory) {
    list->set_prefix(absl::StrCat(path, path.ends_with('/') ? "" : "/"));
  } else {
    list->set_prefix(path.substr(0, path.rfind('/') + 1));
  }
  const auto list_files = IsLive(top.node->id()) ? ListLiveFiles : ListFrozenFiles;
  RETURN_IF_ERROR(list_files(files, context, top, PathFilter(include), *list));
  return list;
}

absl::StatusOr<std::unique_ptr<FileList>> FileList::Open(FileSystem& files, Context& context,
                                                         Record record) {
  if (record->cluster() != files.config().id)
    return Error(EXDEV, "the dataset is in another cluster");
  if (record->has_frozen()) return OpenFrozenFiles(files, context, std::move(record));
  return OpenLiveFiles(files, std::move(record));
}

absl::Status FileList::About(uint64_t file, const absl::Status& status) const {
  if (status.ok()) return status;
  return WithContext(status, Quote(record_->prefix() + PathOf(file).value_or("")));
}

std::vector<NodePtr> FileList::KeptNodes::Find(uint64_t file) {
  const std::scoped_lock lock(mutex_);
  const auto found = nodes_.find(file);
  return found == nodes_.end() ? std::vector<NodePtr>() : found->second;
}

void FileList::KeptNodes::Put(uint64_t file, std::vector<NodePtr> nodes) {
  const std::scoped_lock lock(mutex_);
  if (memory_ > kMaxCachedBytes) {
    nodes_.clear();
    memory_ = 0;
  }
  memory_ += sizeof(Node) + nodes.back()->map->MemoryUsed();
  nodes_[file] = std::move(nodes);
}

}  // namespace millrace::client
