// flock and fcntl locks.

#include <fcntl.h>
#include <sys/file.h>

#include "common/error.h"
#include "fuse/request.h"

namespace millrace::fuse {
namespace {

using proto::FileLock;

FileLock FromFcntl(const struct flock& range, uint64_t owner) {
  FileLock lock;
  if (range.l_type == F_RDLCK) lock.set_type(FileLock::SHARED);
  if (range.l_type == F_WRLCK) lock.set_type(FileLock::EXCLUSIVE);
  lock.set_owner(owner);
  lock.set_begin(range.l_start);
  lock.set_end(range.l_len == 0 ? UINT64_MAX : lock.begin() + range.l_len);
  lock.set_pid(range.l_pid);
  return lock;
}

struct flock ToFcntl(const FileLock& lock) {
  struct flock range{};
  range.l_type = lock.type() == FileLock::SHARED ? F_RDLCK : F_WRLCK;
  range.l_whence = SEEK_SET;
  range.l_start = static_cast<off_t>(lock.begin());
  range.l_len = lock.end() > INT64_MAX ? 0 : static_cast<off_t>(lock.end() - lock.begin());
  range.l_pid = static_cast<pid_t>(lock.pid());
  return range;
}

void Test(fuse_req_t raw, fuse_ino_t, fuse_file_info* info, struct flock* range) {
  Request request(raw, Operation::kLock);
  request.Serve([&]() -> absl::Status {
    ASSIGN_OR_RETURN(const std::optional<FileLock> conflict,
                     Mounted::Of(*info).handle->TestLock(request.context(),
                                                         FromFcntl(*range, info->lock_owner)));
    struct flock result{.l_type = F_UNLCK};
    if (conflict) result = ToFcntl(*conflict);
    fuse_reply_lock(raw, &result);
    return absl::OkStatus();
  });
}

void Set(fuse_req_t raw, const fuse_file_info& info, const FileLock& lock, bool wait) {
  Request request(raw, Operation::kLock);
  request.Serve([&] {
    // Every signal ends a wait for a lock. The kernel restarts the call if the handler asks for
    // that.
    if (wait && lock.type() != FileLock::UNLOCK) {
      request.context().patience = Patience(request.files().data_path().timeout, [&] {
        return request.mount().stopping || fuse_req_interrupted(raw) != 0;
      });
    }
    client::Handle& handle = *Mounted::Of(info).handle;
    RETURN_IF_ERROR(handle.SetLock(request.context(), lock, wait));
    if (lock.type() != FileLock::UNLOCK) request.kernel().Revalidate(handle.LastKnown()->attr);
    return request.ReplyOk();
  });
}

void Flock(fuse_req_t raw, fuse_ino_t, fuse_file_info* info, int operation) {
  FileLock lock;
  if ((operation & LOCK_SH) != 0) lock.set_type(FileLock::SHARED);
  if ((operation & LOCK_EX) != 0) lock.set_type(FileLock::EXCLUSIVE);
  lock.set_flock(true);
  lock.set_owner(info->fh);  // The kernel's own number may be reused before we hear of the close.
  lock.set_end(UINT64_MAX);
  lock.set_pid(fuse_req_ctx(raw)->pid);
  Set(raw, *info, lock, (operation & LOCK_NB) == 0);
}

}  // namespace

void AddLockOperations(fuse_lowlevel_ops& operations) {
  operations.getlk = Test;
  operations.setlk = [](fuse_req_t raw, fuse_ino_t, fuse_file_info* info, struct flock* range,
                        int wait) {
    Set(raw, *info, FromFcntl(*range, info->lock_owner), wait != 0);
  };
  operations.flock = Flock;
}

}  // namespace millrace::fuse
