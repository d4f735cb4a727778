#include "metad/trees/ancestry.h"

#include <optional>
#include <vector>

#include "absl/strings/str_cat.h"
#include "common/limits.h"
#include "metad/files/directory.h"

namespace millrace::metad {
namespace {

// The standing if `record` decides it. Otherwise it replaces `record` with its parent's.
absl::StatusOr<std::optional<Standing>> StepUp(const View& view, proto::InodeRecord& record) {
  if (record.attr().inode() == kRootInode.value()) return Standing::kNamed;
  if (record.attr().nlink() == 0) {
    return record.maker() != 0 ? Standing::kUnpublished : Standing::kGone;
  }
  const InodeId listed_in = ListedIn(record);
  ASSIGN_OR_RETURN(const bool is_discarded, view.Has(Key(Table::kDiscards, listed_in)));
  if (is_discarded) return Standing::kGone;
  const absl::Status loaded = LoadInode(view, InodeId(record.attr().parent()), record);
  if (ErrnoOf(loaded) == ESTALE) return Standing::kGone;
  RETURN_IF_ERROR(loaded);
  if (EntriesId(record) != listed_in) return Standing::kUnpublished;
  return std::nullopt;
}

}  // namespace

absl::Status DirectoryIsGone() { return Error(ENOENT, "the directory has been removed"); }

absl::StatusOr<Standing> Ancestry::Of(const proto::InodeRecord& directory) {
  if (directory.attr().nlink() == 0) {
    return directory.maker() != 0 ? Standing::kUnpublished : Standing::kGone;
  }
  if (view_ == nullptr) view_ = store_.Snapshot();
  // The directory may be newer than the view, and then so may its ancestors.
  proto::InodeRecord record;
  const InodeId id(directory.attr().inode());
  if (ErrnoOf(LoadInode(*view_, id, record)) != 0) {
    view_ = store_.Snapshot();
    RETURN_IF_ERROR(LoadInode(*view_, id, record));
  }

  std::vector<uint64_t> passed;
  std::optional<Standing> standing;
  while (!standing) {
    if (const auto known = known_.find(record.attr().inode()); known != known_.end()) {
      standing = known->second;
      break;
    }
    if (passed.size() > store_.inode_count()) return Damaged(Key(Table::kInodes, id));
    passed.push_back(record.attr().inode());
    ASSIGN_OR_RETURN(standing, StepUp(*view_, record));
  }
  for (const uint64_t inode : passed) known_[inode] = *standing;
  return *standing;
}

absl::Status Ancestry::CheckNamed(const proto::InodeRecord& directory) {
  ASSIGN_OR_RETURN(const Standing standing, Of(directory));
  if (standing == Standing::kNamed) return absl::OkStatus();
  if (standing == Standing::kGone) return DirectoryIsGone();
  return Error(EXDEV, "the directory belongs to a tree that has not been published");
}

std::string DescribePath(const View& view, InodeId directory) {
  std::string path;
  proto::InodeRecord record;
  for (InodeId id = directory; id != kRootInode; id = InodeId(record.attr().parent())) {
    if (path.size() > kMaxPathLength || !LoadInode(view, id, record).ok()) return "..." + path;
    path = absl::StrCat("/", record.name(), path);
  }
  return path.empty() ? "/" : path;
}

}  // namespace millrace::metad
