#include "fuse/kernel_cache.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "absl/time/clock.h"
#include "common/clock.h"
#include "common/error.h"
#include "common/warning.h"

namespace millrace::fuse {
namespace {

constexpr absl::Duration kBrief = absl::Milliseconds(50);
// A time-out starts when the calling thread has run again, which may be this long after the reply.
constexpr absl::Duration kIntake = absl::Milliseconds(200);
// For how long further changes are expected, and spared the wait: after any change to a directory,
// and after a recall.
constexpr absl::Duration kFresh = absl::Milliseconds(200);
constexpr absl::Duration kUnrest = absl::Seconds(10);
constexpr double kForever = 1e9;

// FUSE_NOTIFY_INC_EPOCH, which this libfuse has no function for: a header with nothing after it.
struct EpochNotification {
  uint32_t length = sizeof(EpochNotification);
  int32_t code = 8;
  uint64_t unique = 0;
};

}  // namespace

void KernelCache::Attach(fuse_session* session, client::Cache& cache,
                         const client::Catalog& snapshots) {
  const std::scoped_lock lock(session_mutex_, mutex_);
  session_ = session;
  cache_ = &cache;
  snapshots_ = &snapshots;
  known_[ids_.root()].references = 1;
}

void KernelCache::Detach() {
  const std::scoped_lock lock(session_mutex_, mutex_);
  session_ = nullptr;
  known_.clear();
  open_files_.clear();
}

void KernelCache::Reference(InodeId inode, std::shared_ptr<void> hold) {
  const std::scoped_lock lock(mutex_);
  Known& known = known_[inode];
  ++known.references;
  known.hold = std::move(hold);
}

void KernelCache::Forget(InodeId inode, uint64_t count) {
  const std::scoped_lock lock(mutex_);
  const auto found = known_.find(inode);
  if (found == known_.end() || inode == ids_.root()) return;
  found->second.references -= std::min(count, found->second.references);
  if (found->second.references != 0) return;
  known_.erase(found);
  open_files_.erase(inode);
}

// Here and below, the mark comes before the look at the lease: a recall in between then finds it.
double KernelCache::AttrTimeout(const proto::Attr& attr) {
  const InodeId inode(attr.inode());
  if (client::IsFrozen(inode)) return kForever;
  // A change through one of an inode's numbers does not reach what is cached under the others.
  if (ids_.IdsOf(inode).size() > 1) return 0;
  {
    const std::scoped_lock lock(mutex_);
    const auto found = known_.find(inode);
    if (found == known_.end()) return 0;
    // Make the next read ask, so that it gets the pages dropped.
    if (found->second.handles != 0 && found->second.ReadMustCheck(attr)) return 0;
    found->second.attrs_cached = true;
  }
  if (client::IsLive(inode)) return absl::ToDoubleSeconds(cache_->TrustLeft(attr));
  proto::Attr directory;
  directory.set_inode(client::DirectoryOf(inode).value());
  directory.set_version(attr.version());
  return absl::ToDoubleSeconds(cache_->TrustLeft(directory));
}

double KernelCache::NewFileTimeout(const proto::Attr& attr) {
  {
    const absl::Time now = Clock::Real().Now();
    const std::scoped_lock lock(mutex_);
    const auto file = known_.find(InodeId(attr.inode()));
    const auto directory = known_.find(InodeId(attr.parent()));
    if (file == known_.end() || directory == known_.end() || now < directory->second.quiet_from) {
      return 0;
    }
    file->second.attrs_cached = true;
    file->second.attrs_lapse = now + kIntake + kBrief;
    file->second.created_in = directory->first;
  }
  return absl::ToDoubleSeconds(std::min(cache_->TrustLeft(attr), kBrief));
}

double KernelCache::NameTimeout(InodeId directory, std::string_view name, InodeId inode,
                                bool listed) {
  if (client::IsFrozen(directory) || client::IsSnapshotList(inode)) return kForever;
  const bool is_list = client::IsSnapshotList(directory);
  const InodeId leased = is_list ? client::DirectoryOf(directory) : directory;
  const client::NodePtr parent = cache_->Find(leased);
  if (parent == nullptr || ids_.IdsOf(directory).size() > 1) return 0;
  const bool lasting = use_epoch_ && !listed;
  const absl::Duration age = absl::Nanoseconds(Clock::Real().WallNanos() - parent->attr.ctime());
  if (!lasting && age < kFresh) return 0;
  {
    const absl::Time now = Clock::Real().Now();
    const std::scoped_lock lock(mutex_);
    const auto found = known_.find(leased);
    if (found == known_.end() || now < found->second.quiet_from) return 0;
    if (lasting) {
      found->second.needs_epoch = true;
    } else {
      names_lapse_ = found->second.names_lapse = now + kIntake + kBrief;
    }
  }
  const absl::Duration left = is_list ? snapshots_->TrustLeft(leased, name, inode)
                                      : cache_->TrustLeft(directory, name, inode);
  return absl::ToDoubleSeconds(lasting ? left : std::min(left, kBrief));
}

void KernelCache::NoteRename(InodeId from, InodeId to) {
  if (from == to) return;
  std::unique_lock lock(mutex_);
  if (!known_.contains(from) || !known_.contains(to)) return;
  Known& source = known_.at(from);
  Known& target = known_.at(to);
  const bool needs_epoch = source.needs_epoch || target.needs_epoch;
  const absl::Time lapse = std::max(source.names_lapse, target.names_lapse);
  source.needs_epoch = target.needs_epoch = needs_epoch;
  source.names_lapse = target.names_lapse = lapse;
  lock.unlock();
  if (cache_->Find(from) != nullptr && cache_->Find(to) != nullptr) return;

  // No recall would end the name in its new place.
  OnDropped({.directories = {from, to}});
  absl::SleepFor(lapse - Clock::Real().Now());
}

void KernelCache::NoteOpen(const proto::Attr& attr) {
  const InodeId inode(attr.inode());
  std::unique_lock lock(mutex_);
  const auto found = known_.find(inode);
  if (found == known_.end()) return;
  Known& known = found->second;
  if (S_ISREG(attr.mode())) {
    if (!std::exchange(known.was_opened, true)) known.NoteChecked(attr);
    known.read_lately = true;
    if (known.handles++ == 0) open_files_.insert(inode);
  }
  const bool missed = std::exchange(known.invalidation_missed, false);
  lock.unlock();
  if (missed) InvalidateAttributes(inode);
  Revalidate(attr);
}

void KernelCache::NoteRelease(InodeId inode) {
  const std::scoped_lock lock(mutex_);
  const auto found = known_.find(inode);
  if (found == known_.end() || found->second.handles == 0) return;
  if (--found->second.handles != 0) return;
  open_files_.erase(inode);
  found->second.attrs_lapse = absl::InfinitePast();
}

void KernelCache::Revalidate(const proto::Attr& attr) {
  const InodeId inode(attr.inode());
  std::unique_lock lock(mutex_);
  if (const auto found = known_.find(inode);
      found == known_.end() || !found->second.PagesOlderThan(attr)) {
    return;
  }
  lock.unlock();
  Invalidate(inode, /*pages=*/true);
  lock.lock();
  if (const auto found = known_.find(inode); found != known_.end()) found->second.NoteChecked(attr);
}

// An invalidation would make the kernel ignore the reply that it is waiting for, and the read would
// go by the old size. But it drops the pages by itself on seeing a new mtime, and this one is new
// whatever times programs have set. Nothing else sees it, since it is not cached.
std::optional<timespec> KernelCache::RevalidateForRead(const proto::Attr& attr) {
  const std::scoped_lock lock(mutex_);
  const auto found = known_.find(InodeId(attr.inode()));
  if (found == known_.end()) return std::nullopt;
  Known& known = found->second;
  known.read_lately = true;
  if (!known.ReadMustCheck(attr)) return std::nullopt;
  known.stirred = attr.data_version();
  return absl::ToTimespec(absl::FromUnixNanos(Clock::Real().WallNanos()));
}

std::vector<InodeId> KernelCache::TakeUncheckedFiles() {
  const std::scoped_lock lock(mutex_);
  std::vector<InodeId> unchecked;
  for (const InodeId inode : open_files_) {
    if (!std::exchange(known_.at(inode).read_lately, false)) unchecked.push_back(inode);
  }
  return unchecked;
}

void KernelCache::InvalidateAttributes(InodeId inode) {
  if (Invalidate(inode, /*pages=*/false)) return;
  const std::scoped_lock lock(mutex_);
  if (const auto found = known_.find(inode); found != known_.end()) {
    found->second.invalidation_missed = true;
  }
}

void KernelCache::NotePermissionsChanged(InodeId inode) {
  const InodeId list = client::SnapshotListOf(inode);
  if (const std::scoped_lock lock(mutex_); !known_.contains(list)) return;
  InvalidateAttributes(list);
}

void KernelCache::OnDropped(const client::Cache::Dropped& dropped) {
  std::vector<InodeId> stale;
  bool names = false;
  std::unique_lock lock(mutex_);
  for (const InodeId inode : dropped.inodes) {
    const auto found = known_.find(inode);
    if (found == known_.end()) continue;
    if (std::exchange(found->second.attrs_cached, false)) stale.push_back(inode);
    if (const auto parent = known_.find(found->second.created_in); parent != known_.end()) {
      parent->second.names_lapse = std::max(parent->second.names_lapse, found->second.attrs_lapse);
      names_lapse_ = std::max(names_lapse_, found->second.attrs_lapse);
    }
  }
  for (const InodeId directory : dropped.directories) {
    const auto list = known_.find(client::SnapshotListOf(directory));
    if (list != known_.end() && std::exchange(list->second.attrs_cached, false)) {
      stale.push_back(list->first);
    }
    const auto found = known_.find(directory);
    if (found == known_.end()) continue;
    names |= std::exchange(found->second.needs_epoch, false);
    found->second.quiet_from = Clock::Real().Now() + kUnrest;
  }
  lock.unlock();
  if (names) DropAllNames();
  for (const InodeId inode : stale) InvalidateAttributes(inode);
}

absl::Time KernelCache::NamesLapse(InodeId directory) {
  const std::scoped_lock lock(mutex_);
  if (!directory) return names_lapse_;
  const auto found = known_.find(directory);
  return found == known_.end() ? absl::InfinitePast() : found->second.names_lapse;
}

void KernelCache::OnWritten(InodeId inode, std::optional<uint64_t> data_version) {
  std::unique_lock lock(mutex_);
  const auto found = known_.find(inode);
  if (found == known_.end()) return;
  std::optional<uint64_t>& pages = found->second.pages;
  if (!data_version || pages == *data_version - 1) pages = data_version;
  std::optional<uint64_t>& stirred = found->second.stirred;
  if (!data_version || stirred == *data_version - 1) stirred = data_version;
  const bool behind = !data_version || std::max(pages, stirred) < data_version;
  lock.unlock();
  if (behind) InvalidateAttributes(inode);
}

bool KernelCache::Invalidate(InodeId inode, bool pages) {
  const std::shared_lock attached(session_mutex_);
  if (session_ == nullptr) return true;
  bool found = true;
  for (const fuse_ino_t id : ids_.IdsOf(inode)) {
    found &= fuse_lowlevel_notify_inval_inode(session_, id, pages ? 0 : -1, 0) != -ENOENT;
  }
  return found;
}

void KernelCache::DropAllNames() {
  const std::shared_lock attached(session_mutex_);
  const EpochNotification message;
  if (session_ == nullptr || write(fuse_session_fd(session_), &message, sizeof message) >= 0)
    return;
  if (errno == ENODEV || errno == ENOENT) return;  // It has been unmounted.
  use_epoch_ = false;
  Warn(SystemError("the kernel refuses the epoch notification, so it will keep names briefly")
           .message());
}

}  // namespace millrace::fuse
