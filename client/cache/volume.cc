#include "client/cache/volume.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <random>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "common/checksum.h"
#include "common/error.h"

namespace millrace::cache {
namespace {

constexpr size_t kIdDigits = 16;
constexpr size_t kRecordsAtOnce = 4096;
// Smaller reads gain more from being under way together, which Prefetch brings about.
constexpr uint64_t kSmallestDirectRead = 32 * kKiB;
constexpr int kCacheStatCall = 451;  // From Linux 6.5.

struct IndexRecord {
  uint64_t Checksum(uint64_t salt, uint64_t position) const {
    return Fingerprint64(FingerprintNumbers(salt, std::array{position}),
                         {reinterpret_cast<const char*>(this), offsetof(IndexRecord, checksum)});
  }

  uint64_t blob;
  uint32_t offset;
  uint32_t length;
  uint32_t grant_begin;
  uint32_t grant_end;
  uint64_t grant_tag;
  uint64_t checksum;
};
static_assert(sizeof(IndexRecord) == Volume::kRecordBytes);

// Frames in memory, and their checksums, in the order in which they lie in a volume.
struct Interleaved {
  Interleaved(const char* bytes, size_t size) : checksums(DivideRoundingUp(size, kFrameSize)) {
    pieces.reserve(2 * checksums.size());
    for (size_t at = 0; at < size; at += kFrameSize) {
      pieces.push_back({&checksums[at / kFrameSize], sizeof(uint32_t)});
      pieces.push_back({const_cast<char*>(bytes + at), std::min<size_t>(kFrameSize, size - at)});
    }
  }

  std::span<const char> frame(size_t index) const {
    const iovec& piece = pieces[(2 * index) + 1];
    return {static_cast<const char*>(piece.iov_base), piece.iov_len};
  }

  std::vector<uint32_t> checksums;
  std::vector<iovec> pieces;
};

std::string FramesName(uint64_t id) {
  return absl::StrCat(absl::Hex(id, absl::kZeroPad16), ".frames");
}
std::string IndexName(uint64_t id) {
  return absl::StrCat(absl::Hex(id, absl::kZeroPad16), ".index");
}

struct stat InfoOf(const UniqueFd& file) {
  struct stat info{};
  fstat(file.get(), &info);
  return info;
}

// A file takes only some of a write when its drive has filled up.
absl::Status CheckWritten(ssize_t result, uint64_t wanted) {
  if (result < 0) return Error(errno);
  return std::cmp_equal(result, wanted) ? absl::OkStatus() : Error(ENOSPC);
}

absl::Status CutAt(const UniqueFd& file, uint64_t size) {
  if (std::cmp_equal(InfoOf(file).st_size, size)) return absl::OkStatus();
  return ftruncate(file.get(), static_cast<off_t>(size)) == 0 ? absl::OkStatus() : Error(errno);
}

UniqueFd OpenDirect(const Directory& directory, uint64_t id) {
  absl::StatusOr<UniqueFd> file = directory.OpenFile(FramesName(id));
  if (!file.ok() || fcntl(file->get(), F_SETFL, O_DIRECT) != 0) return {};
  return *std::move(file);
}

// False unless it has filled all of the pieces, which have `size` bytes together.
bool ReadDirect(const UniqueFd& file, uint64_t position, uint64_t size,
                std::span<const iovec> pieces, char* scratch) {
  const uint64_t skip = position % kFrameSize;
  const ssize_t count =
      pread(file.get(), scratch, RoundUp(skip + size, kFrameSize), position - skip);
  if (std::cmp_less(count, skip + size)) return false;
  const char* from = scratch + skip;
  for (const iovec& piece : pieces) {
    std::memcpy(piece.iov_base, from, piece.iov_len);
    from += piece.iov_len;
  }
  return true;
}

}  // namespace

uint64_t Volume::SpaceFor(uint64_t length) {
  return length + (sizeof(uint32_t) * DivideRoundingUp(length, kFrameSize));
}

std::optional<uint64_t> Volume::IdOf(std::string_view name) {
  uint64_t id = 0;
  if (!absl::SimpleHexAtoi(name.substr(0, kIdDigits), &id)) return std::nullopt;
  return name == FramesName(id) || name == IndexName(id) ? std::optional(id) : std::nullopt;
}

absl::StatusOr<std::shared_ptr<Volume>> Volume::Create(const Directory& directory,
                                                       std::string_view cluster) {
  std::random_device random("/dev/urandom");
  const uint64_t id = std::uniform_int_distribution<uint64_t>()(random);
  ASSIGN_OR_RETURN(UniqueFd frames, directory.CreateFile(FramesName(id)));
  absl::StatusOr<UniqueFd> index = directory.CreateFile(IndexName(id));
  if (!index.ok()) {
    Remove(directory, id);
    return index.status();
  }
  return std::make_shared<Volume>(directory, cluster, id, std::move(frames), *std::move(index));
}

absl::StatusOr<std::shared_ptr<Volume>> Volume::Open(const Directory& directory,
                                                     std::string_view cluster, uint64_t id) {
  ASSIGN_OR_RETURN(UniqueFd frames, directory.OpenFile(FramesName(id)));
  ASSIGN_OR_RETURN(UniqueFd index, directory.OpenFile(IndexName(id)));
  return std::make_shared<Volume>(directory, cluster, id, std::move(frames), std::move(index));
}

void Volume::Remove(const Directory& directory, uint64_t id) {
  directory.Remove(IndexName(id));
  directory.Remove(FramesName(id));
}

Volume::Volume(const Directory& directory, std::string_view cluster, uint64_t id, UniqueFd frames,
               UniqueFd index)
    : id_(id),
      salt_(FingerprintNumbers(Fingerprint64(0, cluster), std::array{kFormat, id})),
      frames_(std::move(frames)),
      index_(std::move(index)),
      direct_(OpenDirect(directory, id)),
      frames_end_(InfoOf(frames_).st_size),
      index_end_(RoundDown(InfoOf(index_).st_size, kRecordBytes)) {
  // What lies beyond a read is some other sample, and readers read ahead for themselves.
  posix_fadvise(frames_.get(), 0, 0, POSIX_FADV_RANDOM);
}

absl::StatusOr<std::vector<Volume::Record>> Volume::Recover(uint64_t max_records) {
  if (records() == 0 || records() > max_records) return Error(EIO);
  std::vector<Record> found;
  std::vector<IndexRecord> some;
  uint64_t position = 0;
  while (found.size() < records()) {
    some.resize(std::min(kRecordsAtOnce, records() - found.size()));
    const ssize_t size = std::ssize(some) * kRecordBytes;
    if (pread(index_.get(), some.data(), size, found.size() * kRecordBytes) != size) {
      return Error(EIO);
    }
    for (const IndexRecord& record : some) {
      const Part part{
          .blob = BlobId(record.blob),
          .offset = record.offset,
          .length = record.length,
          .grant = {.begin = record.grant_begin, .end = record.grant_end, .tag = record.grant_tag}};
      if (record.checksum != record.Checksum(salt_, position) || part.offset % kFrameSize != 0 ||
          (part.length != 0 && !part.IsWellFormed())) {
        return Error(EIO);
      }
      found.push_back({.part = part, .position = position});
      position += SpaceFor(part.length);
    }
  }
  if (position > frames_end_) return Error(EIO);
  frames_end_ = position;
  RETURN_IF_ERROR(CutAt(frames_, frames_end_));
  RETURN_IF_ERROR(CutAt(index_, index_end_));
  return found;
}

uint32_t Volume::ChecksumOf(BlobId blob, uint64_t offset, std::span<const char> frame) const {
  return FrameChecksum(blob, offset, frame) ^ static_cast<uint32_t>(salt_);
}

absl::StatusOr<uint64_t> Volume::Append(const Part& part, std::span<const char> bytes) {
  Interleaved frames(bytes.data(), bytes.size());
  for (size_t i = 0; i < frames.checksums.size(); ++i) {
    frames.checksums[i] = ChecksumOf(part.blob, part.offset + (i * kFrameSize), frames.frame(i));
  }
  IndexRecord record{.blob = part.blob.value(),
                     .offset = part.offset,
                     .length = part.length,
                     .grant_begin = part.grant.begin,
                     .grant_end = part.grant.end,
                     .grant_tag = part.grant.tag,
                     .checksum = 0};
  record.checksum = record.Checksum(salt_, frames_end_);

  const uint64_t space = SpaceFor(bytes.size());
  absl::Status status = CheckWritten(
      pwritev(frames_.get(), frames.pieces.data(), frames.pieces.size(), frames_end_), space);
  if (status.ok()) {
    status = CheckWritten(pwrite(index_.get(), &record, kRecordBytes, index_end_), kRecordBytes);
  }
  if (!status.ok()) {
    CutAt(frames_, frames_end_).IgnoreError();  // Recover would do it too.
    return status;
  }
  index_end_ += kRecordBytes;
  return std::exchange(frames_end_, frames_end_ + space);
}

void Volume::Prefetch(uint64_t position, uint64_t length) const {
  posix_fadvise(frames_.get(), position, SpaceFor(length), POSIX_FADV_WILLNEED);
}

bool Volume::PrefersDirect(uint64_t position, uint64_t length) const {
  if (!direct_ || length < kSmallestDirectRead) return false;
  const std::array<uint64_t, 2> range = {position, SpaceFor(length)};
  std::array<uint64_t, 5> pages{};  // Those that are cached come first.
  return syscall(kCacheStatCall, frames_.get(), range.data(), pages.data(), 0) == 0 &&
         pages[0] * getpagesize() < length / 2;
}

absl::Status Volume::Read(uint64_t position, BlobId blob, uint64_t offset, std::span<char> bytes,
                          char* scratch) const {
  Interleaved frames(bytes.data(), bytes.size());
  const uint64_t space = SpaceFor(bytes.size());
  if (scratch == nullptr || !ReadDirect(direct_, position, space, frames.pieces, scratch)) {
    const ssize_t size = TEMP_FAILURE_RETRY(
        preadv(frames_.get(), frames.pieces.data(), frames.pieces.size(), position));
    if (size < 0) return SystemError(FramesName(id_));
    if (std::cmp_not_equal(size, space)) return Error(EIO, FramesName(id_) + " has been cut short");
  }
  for (size_t i = 0; i < frames.checksums.size(); ++i) {
    if (frames.checksums[i] != ChecksumOf(blob, offset + (i * kFrameSize), frames.frame(i))) {
      return Error(EIO, FramesName(id_) + " does not match its checksums");
    }
  }
  return absl::OkStatus();
}

Stamp Volume::LastUse() const {
  return absl::ToUnixNanos(absl::TimeFromTimespec(InfoOf(frames_).st_mtim));
}

void Volume::NoteUse(Stamp now) const {
  const std::array<timespec, 2> times = {timespec{.tv_sec = 0, .tv_nsec = UTIME_OMIT},
                                         absl::ToTimespec(absl::FromUnixNanos(now))};
  futimens(frames_.get(), times.data());
}

bool Volume::IsRemoved() const {
  return InfoOf(frames_).st_nlink == 0 || InfoOf(index_).st_nlink == 0;
}

uint64_t Volume::drive_bytes() const {
  return RoundUp(frames_end_, kFrameSize) + RoundUp(index_end_, kFrameSize);
}

}  // namespace millrace::cache
