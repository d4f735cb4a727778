#include "sync/local/local_files.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "absl/random/random.h"
#include "absl/strings/str_cat.h"
#include "common/error.h"
#include "common/limits.h"
#include "common/unique_fd.h"
#include "sync/local/local_attributes.h"

namespace millrace::sync {
namespace {

constexpr size_t kReadSize = kMiB;

// A name that is removed again, unless it is moved into place.
class TemporaryName {
 public:
  explicit TemporaryName(int directory) : directory_(directory) {
    thread_local absl::BitGen random;
    name_ = absl::StrCat(kTemporaryPrefix, absl::Hex(absl::Uniform<uint64_t>(random)));
  }
  TemporaryName(const TemporaryName&) = delete;
  TemporaryName& operator=(const TemporaryName&) = delete;
  // Also after a move, since rename does nothing if both names are of one file.
  ~TemporaryName() { unlinkat(directory_, name_.c_str(), 0); }

  const char* c_str() const { return name_.c_str(); }

  absl::Status MoveTo(const std::string& name) const {
    const int result = renameat(directory_, c_str(), directory_, name.c_str());
    return result == 0 ? absl::OkStatus() : SystemError("cannot put it in place");
  }

 private:
  const int directory_;
  std::string name_;
};

absl::Status ReadRange(int fd, uint64_t offset, uint64_t end, Sink sink) {
  thread_local std::vector<char> buffer(kReadSize);
  while (offset < end) {
    const ssize_t count = pread(fd, buffer.data(), std::min<uint64_t>(kReadSize, end - offset),
                                static_cast<off_t>(offset));
    if (count < 0) return SystemError("cannot read it");
    if (count == 0) return ChangedWhileRead();
    RETURN_IF_ERROR(sink(offset, std::span(buffer).first(count)));
    offset += count;
  }
  return absl::OkStatus();
}

absl::Status ReadAroundHoles(int fd, uint64_t size, Sink sink) {
  for (off_t offset = 0; std::cmp_less(offset, size);) {
    const off_t data = lseek(fd, offset, SEEK_DATA);
    if (data < 0 && errno == ENXIO) break;
    const off_t hole = data < 0 ? -1 : lseek(fd, data, SEEK_HOLE);
    if (hole <= offset) return ReadRange(fd, offset, size, sink);
    RETURN_IF_ERROR(ReadRange(fd, data, std::min<uint64_t>(hole, size), sink));
    offset = hole;
  }
  return absl::OkStatus();
}

absl::Status Fill(int fd, Copy& copy, Reader read) {
  uint64_t end = 0;
  RETURN_IF_ERROR(read(copy, [&](uint64_t offset, std::span<const char> bytes) {
    for (end = offset; !bytes.empty();) {
      const ssize_t count = pwrite(fd, bytes.data(), bytes.size(), static_cast<off_t>(end));
      if (count < 0) return SystemError("cannot write it");
      end += count;
      bytes = bytes.subspan(count);
    }
    return absl::OkStatus();
  }));
  if (end != copy.entry.size && ftruncate(fd, static_cast<off_t>(copy.entry.size)) != 0) {
    return SystemError("cannot write it");
  }
  return absl::OkStatus();
}

absl::Status Link(int from_directory, const std::string& from_name, int flags, int directory,
                  const std::string& name) {
  if (linkat(from_directory, from_name.c_str(), directory, name.c_str(), flags) == 0) {
    return absl::OkStatus();
  }
  if (errno != EEXIST) return SystemError("cannot link it");
  const TemporaryName temporary(directory);
  if (linkat(from_directory, from_name.c_str(), directory, temporary.c_str(), flags) != 0) {
    return SystemError("cannot link it");
  }
  return temporary.MoveTo(name);
}

// A file whose attributes cannot all be set is still worth having, so the caller goes on.
absl::Status Dress(const LocalFile& file, const Xattrs& inherited, Copy& copy) {
  struct stat info{};
  if (fstatat(file.fd, file.name.c_str(), &info, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH) != 0) {
    return Error(errno);
  }
  copy.made = {info.st_dev, info.st_ino};
  Entry blank{.uid = info.st_uid, .gid = info.st_gid};
  if (!S_ISLNK(info.st_mode)) blank.xattrs = inherited;
  return SetLocalAttributes(file, copy.entry, blank);
}

absl::Status PutSpecial(int directory, const Xattrs& inherited, Copy& copy) {
  const Entry& entry = copy.entry;
  const TemporaryName temporary(directory);
  const int result = S_ISLNK(entry.mode)
                         ? symlinkat(entry.link_target.c_str(), directory, temporary.c_str())
                         : mknodat(directory, temporary.c_str(), entry.type(), entry.rdev);
  if (result != 0) return SystemError("cannot make it");
  const absl::Status dressed = Dress({directory, temporary.c_str()}, inherited, copy);
  RETURN_IF_ERROR(temporary.MoveTo(entry.name));
  return dressed;
}

}  // namespace

absl::Status ReadLocalFile(int directory, const Entry& entry, Sink sink) {
  // O_NONBLOCK, in case a FIFO has just taken its place.
  constexpr int kFlags = O_RDONLY | O_NOFOLLOW | O_NOCTTY | O_CLOEXEC;
  UniqueFd file(openat(directory, entry.name.c_str(), kFlags | O_NONBLOCK));
  // A file server has a lease on it, and will soon give that up.
  if (!file && errno == EWOULDBLOCK) file = UniqueFd(openat(directory, entry.name.c_str(), kFlags));
  if (!file) return SystemError("cannot read it");
  RETURN_IF_ERROR(entry.may_have_holes ? ReadAroundHoles(file.get(), entry.size, sink)
                                       : ReadRange(file.get(), 0, entry.size, sink));
  struct stat info{};
  if (fstat(file.get(), &info) != 0) return SystemError("cannot read it");
  const bool is_same = Identity(info.st_dev, info.st_ino) == entry.identity &&
                       std::cmp_equal(info.st_size, entry.size) &&
                       Nanoseconds(info.st_ctim) == entry.version;
  return is_same ? absl::OkStatus() : ChangedWhileRead();
}

absl::Status PutLocalFile(int directory, const Xattrs& inherited, Copy& copy, Reader read) {
  if (!copy.entry.is_file()) return PutSpecial(directory, inherited, copy);
  constexpr mode_t kPrivate = S_IRUSR | S_IWUSR;
  std::optional<TemporaryName> temporary;
  UniqueFd file(openat(directory, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, kPrivate));
  if (!file && (errno == EOPNOTSUPP || errno == EISDIR)) {
    temporary.emplace(directory);
    file = UniqueFd(
        openat(directory, temporary->c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, kPrivate));
  }
  if (!file) return SystemError("cannot make it");
  RETURN_IF_ERROR(Fill(file.get(), copy, read));
  // The file systems that lack O_TMPFILE, like NFS, report failed writes late.
  if (temporary && fdatasync(file.get()) != 0) return SystemError("cannot write it");
  const absl::Status dressed = Dress({file.get()}, inherited, copy);
  RETURN_IF_ERROR(temporary ? temporary->MoveTo(copy.entry.name)
                            : Link(AT_FDCWD, ProcPath({file.get()}), AT_SYMLINK_FOLLOW, directory,
                                   copy.entry.name));
  return dressed;
}

absl::Status LinkLocalFile(int from_directory, const std::string& from_name, int directory,
                           const std::string& name) {
  return Link(from_directory, from_name, 0, directory, name);
}

}  // namespace millrace::sync
