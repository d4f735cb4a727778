// The contents of regular files.

#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>

#include <climits>
#include <string>
#include <vector>

#include "common/clock.h"
#include "common/error.h"
#include "common/limits.h"
#include "fuse/request.h"

namespace millrace::fuse {
namespace {

// The reply has room for a count of 32 bits.
constexpr uint64_t kMaxCopy = 2 * kGiB - kMiB;

void Open(fuse_req_t raw, fuse_ino_t inode, fuse_file_info* info) {
  Request request(raw);
  request.Serve([&]() -> absl::Status {
    ASSIGN_OR_RETURN(auto handle, request.files().Open(request.context(), request.Inode(inode),
                                                       info->flags & ~O_SYNC));
    request.mount().Keep(std::move(handle), *info);
    if (fuse_reply_open(raw, info) != 0) request.mount().Release(*info);
    return absl::OkStatus();
  });
}

void ReplyBytes(fuse_req_t raw, const client::Bytes& bytes) {
  if (bytes.pieces.size() >= IOV_MAX) {
    std::string joined(bytes.size, '\0');
    bytes.CopyTo(joined.data());
    fuse_reply_buf(raw, joined.data(), joined.size());
    return;
  }
  std::vector<iovec> pieces;
  pieces.reserve(bytes.pieces.size());
  for (const std::span<const char> piece : bytes.pieces) {
    pieces.push_back({.iov_base = const_cast<char*>(piece.data()), .iov_len = piece.size()});
  }
  fuse_reply_iov(raw, pieces.data(), static_cast<int>(pieces.size()));
}

void Read(fuse_req_t raw, fuse_ino_t, size_t size, off_t offset, fuse_file_info* info) {
  Request request(raw, Operation::kRead);
  request.Serve([&]() -> absl::Status {
    Opened& opened = Mounted::Of(*info);
    Patience& patience = request.context().patience;
    // When its read-ahead fails, the kernel asks again for the page that it needs. The caller
    // should not wait out the whole time twice.
    constexpr absl::Duration kMoment = absl::Milliseconds(500);
    const bool repeated = Clock::Real().Now() - absl::FromUnixNanos(opened.read_gave_up) < kMoment;
    if (repeated) patience = patience.Renewed(kMoment);
    const absl::StatusOr<client::Bytes> bytes =
        opened.handle->Read(request.context(), offset, size);
    if (!repeated && ErrnoOf(bytes.status()) == EIO && Patience::RanOut(bytes.status())) {
      opened.read_gave_up = absl::ToUnixNanos(Clock::Real().Now());
    }
    RETURN_IF_ERROR(bytes.status());
    request.NoteRead(bytes->size);
    ReplyBytes(raw, *bytes);
    return absl::OkStatus();
  });
}

void Write(fuse_req_t raw, fuse_ino_t, const char* data, size_t size, off_t offset,
           fuse_file_info* info) {
  Request request(raw, Operation::kWrite);
  request.Serve([&] {
    client::Handle& handle = *Mounted::Of(*info).handle;
    // fcntl may have set the flag on a handle that uses the page cache. The pages then have the
    // bytes in the wrong place, but the next read finds a new data_version and drops them.
    const bool append = (info->flags & O_APPEND) != 0 && info->writepage == 0;
    if (info->writepage == 0) RETURN_IF_ERROR(request.DropPrivileges(handle));
    RETURN_IF_ERROR(handle.Write(
        request.context(), append ? std::nullopt : std::optional<uint64_t>(offset), {data, size}));
    // The kernel asks for an fsync after a synchronous write only if it used the page cache.
    const bool direct = (info->flags & O_DIRECT) != 0 || Mounted::Of(*info).direct;
    if (direct && (info->flags & O_DSYNC) != 0) RETURN_IF_ERROR(handle.Sync(request.context()));
    request.NoteWritten(size);
    fuse_reply_write(raw, size);
    return absl::OkStatus();
  });
}

// Comes with each close(), which waits for it. The release that follows the last one does not.
void Flush(fuse_req_t raw, fuse_ino_t, fuse_file_info* info) {
  Request request(raw, Operation::kFlush);
  client::Handle& handle = *Mounted::Of(*info).handle;
  absl::Status status = handle.Flush(request.context());
  if (ErrnoOf(status) != EINTR) {
    request.context().patience.NoteProgress();
    const absl::Status unlocked = handle.ReleaseLocks(request.context(), info->lock_owner);
    if (status.ok() || ErrnoOf(unlocked) == EINTR) status = unlocked;
  }
  if (ErrnoOf(status) != EINTR || request.mount().stopping) {
    request.Serve([&] { return status.ok() ? request.ReplyOk() : status; });
    return;
  }
  // The descriptor is closed all the same, so its owner's locks must still go, after the data.
  const std::shared_ptr<client::OpenFile> file = handle.file();
  const uint64_t owner = info->lock_owner;
  client::Context patient{.who = request.context().who,
                          .patience = Patience(request.files().data_path().timeout)};
  fuse_reply_err(raw, EINTR);
  file->locks().ReleaseOwner(patient, owner).IgnoreError();
}

void Release(fuse_req_t raw, fuse_ino_t, fuse_file_info* info) {
  static_cast<Mounted*>(fuse_req_userdata(raw))->Release(*info);
  fuse_reply_err(raw, 0);
}

void Sync(fuse_req_t raw, fuse_ino_t, int /*data_only*/, fuse_file_info* info) {
  Request request(raw, Operation::kSync);
  request.Serve([&] {
    RETURN_IF_ERROR(Mounted::Of(*info).handle->Sync(request.context()));
    return request.ReplyOk();
  });
}

void Fallocate(fuse_req_t raw, fuse_ino_t, int mode, off_t offset, off_t length,
               fuse_file_info* info) {
  Request request(raw);
  request.Serve([&] {
    constexpr int kClears = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE;
    if ((mode & ~(kClears | FALLOC_FL_KEEP_SIZE)) != 0) return Error(EOPNOTSUPP);
    const client::Handle& handle = *Mounted::Of(*info).handle;
    RETURN_IF_ERROR(handle.Fence(request.context()));
    RETURN_IF_ERROR(request.DropPrivileges(handle));
    proto::Fallocate call;
    call.set_inode(handle.inode().value());
    call.set_offset(offset);
    call.set_length(length);
    call.set_punch((mode & kClears) != 0);
    call.set_grow((mode & FALLOC_FL_KEEP_SIZE) == 0);
    RETURN_IF_ERROR(request.files().Fallocate(request.context(), std::move(call)));
    return request.ReplyOk();
  });
}

void CopyRange(fuse_req_t raw, fuse_ino_t from, off_t from_offset, fuse_file_info*, fuse_ino_t,
               off_t to_offset, fuse_file_info* to_info, size_t length, int flags) {
  Request request(raw);
  request.Serve([&]() -> absl::Status {
    if (flags != 0) return Error(EINVAL);
    const client::Handle& handle = *Mounted::Of(*to_info).handle;
    RETURN_IF_ERROR(handle.Fence(request.context()));
    RETURN_IF_ERROR(request.DropPrivileges(handle));
    proto::CopyRange call;
    call.set_from_inode(request.Inode(from).value());
    call.set_from_offset(from_offset);
    call.set_to_inode(handle.inode().value());
    call.set_to_offset(to_offset);
    call.set_length(std::min<uint64_t>(length, kMaxCopy));
    ASSIGN_OR_RETURN(const uint64_t count,
                     request.files().CopyRange(request.context(), std::move(call)));
    fuse_reply_write(raw, count);
    return absl::OkStatus();
  });
}

void Seek(fuse_req_t raw, fuse_ino_t, off_t offset, int whence, fuse_file_info* info) {
  Request request(raw);
  request.Serve([&]() -> absl::Status {
    if (offset < 0) return Error(ENXIO);
    ASSIGN_OR_RETURN(const uint64_t found, Mounted::Of(*info).handle->Seek(
                                               request.context(), offset, whence == SEEK_DATA));
    fuse_reply_lseek(raw, static_cast<off_t>(found));
    return absl::OkStatus();
  });
}

}  // namespace

void AddFileOperations(fuse_lowlevel_ops& operations) {
  operations.open = operations.opendir = Open;
  operations.release = operations.releasedir = Release;
  operations.fsync = operations.fsyncdir = Sync;
  operations.read = Read;
  operations.write = Write;
  operations.flush = Flush;
  operations.fallocate = Fallocate;
  operations.copy_file_range = CopyRange;
  operations.lseek = Seek;
}

}  // namespace millrace::fuse
