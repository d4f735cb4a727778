#include "fuse/request.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <climits>
#include <vector>

#include "common/error.h"
#include "common/limits.h"
#include "common/permission.h"
#include "common/warning.h"
#include "fuse/caller_signals.h"

namespace millrace::fuse {
namespace {

// The kernel's largest request, and so the best size for programs to read and write.
constexpr blksize_t kPreferredIo = kMiB;
constexpr uint64_t kBlockUnit = 512;

timespec TimespecOf(int64_t nanos) { return absl::ToTimespec(absl::FromUnixNanos(nanos)); }

}  // namespace

void Mounted::Keep(std::unique_ptr<client::Handle> handle, fuse_file_info& info) {
  const client::NodePtr node = handle->LastKnown();
  kernel.NoteOpen(node->attr);
  if (S_ISREG(node->attr.mode())) {
    info.keep_cache = 1;  // NoteOpen has dropped the pages if they were old.
    info.noflush = client::IsFrozen(node->id()) ? 1 : 0;  // It has neither writes nor locks.
    // The page cache would put appends where this machine believes that the file ends.
    const bool appends = handle->writable() && (handle->flags() & O_APPEND) != 0;
    // A handle that cannot read cannot be mapped, and filling pages for it would cost a copy.
    info.direct_io = appends || (!handle->readable() && direct_writes_drop_pages) ? 1 : 0;
  }
  auto opened = std::make_unique<Opened>(std::move(handle), info.direct_io != 0);
  const Opened* key = opened.get();
  info.fh = reinterpret_cast<uint64_t>(key);
  const std::scoped_lock lock(mutex_);
  opened_.emplace(key, std::move(opened));
}

Opened& Mounted::Of(const fuse_file_info& info) {
  return *reinterpret_cast<Opened*>(info.fh);  // NOLINT(performance-no-int-to-ptr)
}

void Mounted::Release(const fuse_file_info& info) {
  std::unique_lock lock(mutex_);
  const auto entry = opened_.extract(&Of(info));
  lock.unlock();
  kernel.NoteRelease(entry.mapped()->handle->inode());
}

void Mounted::KeepUntilReleased(uint64_t key, std::shared_ptr<void> state) {
  const std::scoped_lock lock(mutex_);
  kept_[key] = std::move(state);
}

void Mounted::ReleaseKept(uint64_t key) {
  const std::scoped_lock lock(mutex_);
  kept_.erase(key);
}

void Mounted::Forget(fuse_ino_t id, uint64_t count) {
  kernel.Forget(ids.InodeOf(id), count);
  ids.Forget(id, count);
}

Request::Request(fuse_req_t raw, Operation operation)
    : raw_(raw),
      mount_(*static_cast<Mounted*>(fuse_req_userdata(raw))),
      context_{.patience =
                   Patience(mount_.files->data_path().timeout, [this] { return Interrupted(); })},
      operation_(operation),
      job_(mount_.callers->MeterOf(fuse_req_ctx(raw)->pid)) {
  // To wait for a lock is not to wait for storage, and the SDK keeps its own count.
  if (operation != Operation::kLock && operation != Operation::kCache) {
    waiting_ = job_.BeginOperation();
  }
  context_.who.set_uid(fuse_req_ctx(raw)->uid);
  context_.who.set_gid(fuse_req_ctx(raw)->gid);
  context_.who.set_checked(true);
}

Request::~Request() {
  mount_.requests[static_cast<size_t>(operation_)].RecordSince(start_micros_, failed_);
}

void Request::NoteRead(uint64_t bytes) {
  mount_.read_bytes.Add(bytes);
  job_.NoteRead(bytes);
}

void Request::NoteWritten(uint64_t bytes) {
  mount_.written_bytes.Add(bytes);
  job_.NoteWritten(bytes);
}

bool Request::Interrupted() const {
  return mount_.stopping ||
         WantsToStop(fuse_req_ctx(raw_)->pid).value_or(fuse_req_interrupted(raw_) != 0);
}

proto::Credentials Request::Caller() const {
  proto::Credentials who = context_.who;
  who.set_checked(false);
  std::vector<gid_t> groups(NGROUPS_MAX);
  groups.resize(std::clamp(fuse_req_getgroups(raw_, NGROUPS_MAX, groups.data()), 0, NGROUPS_MAX));
  who.mutable_groups()->Add(groups.begin(), groups.end());
  return who;
}

void Request::Serve(absl::FunctionRef<absl::Status()> handler) {
  const absl::Status status = handler();
  if (status.ok()) return;
  failed_ = monitoring::IsFault(ErrnoOf(status));
  // The caller gets only the number, which for EIO explains nothing.
  if (ErrnoOf(status) == EIO) Warn(status.message());
  fuse_reply_err(raw_, ErrnoOf(status));
}

void Request::ServeName(fuse_ino_t directory, absl::FunctionRef<absl::Status()> handler) {
  Serve([&] {
    absl::Status status = handler();
    return ErrnoOf(status) == ESTALE && !client::IsFrozen(Inode(directory)) ? Error(ENOENT)
                                                                            : status;
  });
}

absl::Status Request::ReplyOk() {
  fuse_reply_err(raw_, 0);
  return absl::OkStatus();
}

absl::Status Request::ReplyEntry(const fuse_entry_param& entry) {
  if (fuse_reply_entry(raw_, &entry) != 0 && entry.ino != 0) mount_.Forget(entry.ino, 1);
  return absl::OkStatus();
}

fuse_entry_param Request::Entry(fuse_ino_t parent, std::string_view name, const proto::Attr& attr,
                                Source source) {
  const InodeId inode(attr.inode());
  // An inode that is new to the kernel cannot be invalidated until the kernel has taken in this
  // reply. For a file, opening it makes up for that. A directory can be entered without opening.
  bool new_directory = false;
  const fuse_ino_t id = S_ISDIR(attr.mode())
                            ? mount_.ids.ReferenceDirectory(inode, parent, new_directory)
                            : inode.value();
  // The kernel opens FIFOs, sockets and devices without telling us, so any that it knows may be
  // open.
  const bool special = !S_ISREG(attr.mode()) && !S_ISDIR(attr.mode()) && !S_ISLNK(attr.mode());
  kernel().Reference(inode, special && client::IsLive(inode) ? files().Hold(inode) : nullptr);
  new_directory &= !client::IsFrozen(inode);
  if (new_directory && id != inode.value())
    kernel().OnDropped({.inodes = {inode}, .directories = {inode}});
  return {
      .ino = id,
      .attr = StatOf(attr),
      .attr_timeout = source == Source::kChange || new_directory ? 0 : kernel().AttrTimeout(attr),
      .entry_timeout =
          kernel().NameTimeout(Inode(parent), name, inode, source == Source::kListing)};
}

uint32_t Request::WithoutPrivileges(const proto::Attr& attr) const {
  uint32_t mode = attr.mode() & ~S_ISUID;
  // Without group execution the bit gives no privilege, and members of the group may keep it.
  if ((mode & S_ISGID) != 0 &&
      ((mode & S_IXGRP) != 0 || (context_.who.uid() != 0 && !IsInGroup(Caller(), attr.gid())))) {
    mode &= ~S_ISGID;
  }
  return mode;
}

absl::Status Request::DropPrivileges(const client::Handle& handle) {
  if (context_.who.uid() == 0) return absl::OkStatus();
  if ((handle.LastKnown()->attr.mode() & (S_ISUID | S_ISGID)) == 0) return absl::OkStatus();
  ASSIGN_OR_RETURN(const client::NodePtr node, files().GetAttr(context_, handle.inode()));
  const uint32_t mode = WithoutPrivileges(node->attr);
  if (mode == node->attr.mode()) return absl::OkStatus();
  proto::SetAttr call;
  call.set_inode(node->attr.inode());
  call.set_mode(mode & ALLPERMS);
  RETURN_IF_ERROR(files().SetAttr(context_, std::move(call)).status());
  kernel().InvalidateAttributes(node->id());
  return absl::OkStatus();
}

struct stat StatOf(const proto::Attr& attr) {
  struct stat result{};
  result.st_ino = attr.inode();
  result.st_mode = attr.mode();
  result.st_nlink = attr.nlink();
  result.st_uid = attr.uid();
  result.st_gid = attr.gid();
  result.st_rdev = attr.rdev();
  result.st_size = static_cast<off_t>(attr.size());
  result.st_blksize = kPreferredIo;
  result.st_blocks = static_cast<blkcnt_t>(DivideRoundingUp(attr.mapped_bytes(), kBlockUnit));
  result.st_atim = TimespecOf(attr.atime());
  result.st_mtim = TimespecOf(attr.mtime());
  result.st_ctim = TimespecOf(attr.ctime());
  return result;
}

}  // namespace millrace::fuse
