#include "metad/access/reach.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <ranges>
#include <vector>

#include "common/permission.h"

namespace millrace::metad {
namespace {

constexpr size_t kMaxVerdicts = 1 << 16;
constexpr size_t kMaxNewlyOpen = 4096;  // That one list of open files has looked at.

using Way = absl::flat_hash_map<uint64_t, std::string>;

// 0 above the root, and above a directory that has been removed and has no home.
uint64_t Above(const proto::InodeRecord& directory) {
  if (directory.attr().inode() == kRootInode.value()) return 0;
  if (directory.attr().parent() != 0) return directory.attr().parent();
  return directory.homes().empty() ? 0 : directory.homes(0).directory();
}

// False if it no longer exists.
absl::StatusOr<bool> LoadIfThere(const View& view, uint64_t inode, proto::InodeRecord& record) {
  const absl::Status loaded = LoadInode(view, InodeId(inode), record);
  if (ErrnoOf(loaded) == ESTALE) return false;
  RETURN_IF_ERROR(loaded);
  return true;
}

// The directories above this one, each with the name that leads on down.
absl::StatusOr<Way> WayTo(const View& view, uint64_t directory) {
  Way way;
  proto::InodeRecord record;
  while (directory != kRootInode.value()) {
    ASSIGN_OR_RETURN(const bool exists, LoadIfThere(view, directory, record));
    directory = record.attr().parent();
    if (!exists || directory == 0 || !way.emplace(directory, record.name()).second) return Way();
  }
  return way;
}

bool CouldOpen(const proto::Attr& file, const Bearer& bearer) {
  return !S_ISDIR(file.mode()) &&
         (!bearer.user || bearer.user->uid() == file.uid() || MayAccess(file, *bearer.user, R_OK) ||
          MayAccess(file, *bearer.user, W_OK));
}

absl::Status OutOfReach() {
  return Error(EACCES, "that lies outside what the token lets its user reach");
}

}  // namespace

Reach::Reach(const Store& store, Bearer bearer)
    : store_(store),
      bearer_(std::move(bearer)),
      is_total_(bearer_.root <= kRootInode.value() && bearer_.narrowed_root <= kRootInode.value() &&
                (!bearer_.user || bearer_.user->uid() == 0)) {}

absl::Status Reach::Refresh() {
  const uint64_t version = store_.tree_version();
  if (tree_version_ == version) return absl::OkStatus();
  verdicts_.clear();
  const std::unique_ptr<View> view = store_.Snapshot();
  root_ = std::max(bearer_.root, kRootInode.value());
  ASSIGN_OR_RETURN(way_down_, WayTo(*view, root_));
  // Whoever has a token can narrow it to any number at all, so that must itself be within reach.
  if (const uint64_t narrow = bearer_.narrowed_root;
      narrow != 0 && narrow != root_ && !way_down_.contains(narrow)) {
    ASSIGN_OR_RETURN(Way longer, WayTo(*view, narrow));
    ASSIGN_OR_RETURN(const bool lies_within, MayEnter(narrow));
    verdicts_.clear();
    root_ = lies_within ? narrow : 0;
    way_down_ = lies_within ? std::move(longer) : Way();
  }
  tree_version_ = version;
  return absl::OkStatus();
}

absl::StatusOr<bool> Reach::MayEnter(uint64_t directory) {
  if (const auto known = verdicts_.find(directory); known != verdicts_.end()) return known->second;
  if (verdicts_.size() > kMaxVerdicts) verdicts_.clear();
  const std::unique_ptr<View> view = store_.Snapshot();
  std::vector<uint64_t> passed;
  proto::InodeRecord record;
  bool verdict = false;
  for (uint64_t at = directory; at != 0 && passed.size() <= store_.inode_count();
       at = Above(record)) {
    if (const auto known = verdicts_.find(at); known != verdicts_.end()) {
      verdict = known->second;
      break;
    }
    ASSIGN_OR_RETURN(const bool exists, LoadIfThere(*view, at, record));
    if (!exists || !S_ISDIR(record.attr().mode())) break;
    passed.push_back(at);
    if (!MaySearch(record.attr())) break;
    verdict = at == root_;
    if (verdict) break;
  }
  for (const uint64_t inode : passed | std::views::take(kMaxVerdicts)) verdicts_[inode] = verdict;
  return verdict;
}

// An owner could give itself the permission.
bool Reach::MaySearch(const proto::Attr& directory) const {
  return !bearer_.user || bearer_.user->uid() == directory.uid() ||
         MayAccess(directory, *bearer_.user, X_OK);
}

absl::StatusOr<bool> Reach::Holds(const proto::InodeRecord& inode) {
  RETURN_IF_ERROR(Refresh());
  const proto::Attr& attr = inode.attr();
  if (attr.inode() == root_) return true;
  if (attr.inode() == kRootInode.value()) return false;
  if (attr.parent() != 0) return MayEnter(attr.parent());
  for (const proto::InodeRecord::Home& home : inode.homes()) {
    if (absl::StatusOr<bool> may = MayEnter(home.directory()); may.value_or(true)) return may;
  }
  return false;
}

absl::Status Reach::Check(const proto::InodeRecord& inode) {
  if (is_total_) return absl::OkStatus();
  const std::scoped_lock lock(mutex_);
  if (open_.contains(inode.attr().inode())) return absl::OkStatus();
  ASSIGN_OR_RETURN(const bool holds, Holds(inode));
  return holds ? absl::OkStatus() : OutOfReach();
}

absl::Status Reach::CheckByPath(const proto::InodeRecord& inode) {
  if (is_total_) return absl::OkStatus();
  const std::scoped_lock lock(mutex_);
  ASSIGN_OR_RETURN(const bool holds, Holds(inode));
  return holds ? absl::OkStatus() : OutOfReach();
}

absl::Status Reach::CheckOnTheWay(const proto::InodeRecord& inode,
                                  std::optional<std::string_view> name) {
  if (is_total_) return absl::OkStatus();
  const std::scoped_lock lock(mutex_);
  if (open_.contains(inode.attr().inode())) return absl::OkStatus();
  ASSIGN_OR_RETURN(const bool holds, Holds(inode));
  const auto next = way_down_.find(inode.attr().inode());
  if (holds || (next != way_down_.end() && (!name || name == next->second)))
    return absl::OkStatus();
  return OutOfReach();
}

// A directory is freed only after every client has sent such a list, so the last home of a file
// that is open is still there when it is first listed.
void Reach::NoteOpen(std::span<const uint64_t> inodes) {
  if (is_total_) return;
  const std::scoped_lock lock(mutex_);
  absl::flat_hash_set<uint64_t> open;
  size_t examined = 0;
  proto::InodeRecord record;
  for (const uint64_t inode : inodes) {
    if (open_.contains(inode) ||
        (++examined <= kMaxNewlyOpen && LoadInode(store_.latest(), InodeId(inode), record).ok() &&
         CouldOpen(record.attr(), bearer_) && Holds(record).value_or(false))) {
      open.insert(inode);
    }
  }
  open_ = std::move(open);
}

}  // namespace millrace::metad
