#include "client/files/file_reader.h"

#include <algorithm>
#include <utility>

#include "common/error.h"
#include "common/limits.h"

namespace millrace::client {
namespace {

constexpr size_t kMaxMaps = 64;

// Which stored copies a range depends on.
std::vector<std::pair<BlobId, uint32_t>> Sources(const FileRange& range) {
  std::vector<std::pair<BlobId, uint32_t>> sources;
  for (const Extent& extent : range.map->Overlapping(range.offset, range.end())) {
    if (extent.blob != nullptr) sources.emplace_back(extent.blob->id, extent.blob->generation);
  }
  return sources;
}

// Appends all of the parts, or none.
absl::Status Collect(const std::vector<ReadAhead::Part>& parts, Bytes& bytes) {
  Bytes more;
  for (const ReadAhead::Part& part : parts) {
    RETURN_IF_ERROR(part.read->Collect(part.index, part.from, part.to, more));
  }
  bytes.pieces.insert(bytes.pieces.end(), more.pieces.begin(), more.pieces.end());
  bytes.owners.insert(bytes.owners.end(), more.owners.begin(), more.owners.end());
  bytes.size += more.size;
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Bytes> FileReader::Read(Context& context, uint64_t offset, size_t length) {
  Bytes bytes;
  if (offset >= kMaxFileSize) return bytes;
  uint64_t end = offset + std::min<uint64_t>(length, kMaxFileSize - offset);
  RETURN_IF_ERROR(Settle(context, offset, end));
  while (offset + bytes.size < end) {
    ASSIGN_OR_RETURN(const uint64_t size, ReadSome(context, offset + bytes.size, end, bytes));
    end = std::min(end, size);
  }
  path_.job.NoteRead(bytes.size);
  return bytes;
}

absl::StatusOr<uint64_t> FileReader::ReadSome(Context& context, uint64_t offset, uint64_t end,
                                              Bytes& bytes) {
  ASSIGN_OR_RETURN(View view, Look(context, offset));
  absl::Status failure;
  FileRange failed;
  for (int attempt = 0;; ++attempt) {
    const uint64_t size = view.node->attr.size();
    if (offset >= size) return size;
    const FileRange range{
        .map = view.map, .offset = offset, .length = std::min({end, size, view.map->end}) - offset};
    std::vector<ReadAhead::Part> parts;
    if (attempt == 0) {
      parts = ahead_.Serve(view.node->attr, range);
    } else if (attempt > 1 && ErrnoOf(failure) != EHOSTUNREACH &&
               Sources(range) == Sources(failed)) {
      // The file does still name these copies. The first attempt proves nothing, since it may have
      // been made long ago, as read-ahead.
      return Error(EIO, failure.message());
    } else {
      parts.push_back({.read = std::make_shared<RangeRead>(path_.targets, std::vector{range},
                                                           attempt - 1, path_.cache),
                       .from = range.offset,
                       .to = range.end()});
    }

    for (const ReadAhead::Part& part : parts) RETURN_IF_ERROR(part.read->Await(context.patience));
    failure = Collect(parts, bytes);
    if (failure.ok()) return size;

    if (ErrnoOf(failure) == EACCES) return failure;
    failed = range;
    if (attempt > 0) RETURN_IF_ERROR(context.patience.Pause(failure));
    // The blob may have been released because the file was overwritten or compacted.
    ASSIGN_OR_RETURN(view, LookAgain(context, offset, failure));
  }
}

absl::StatusOr<uint64_t> FileReader::Seek(Context& context, uint64_t offset, bool data) {
  RETURN_IF_ERROR(Settle(context, 0, kMaxFileSize));
  for (uint64_t at = offset;;) {
    ASSIGN_OR_RETURN(const View view, Look(context, at));
    const uint64_t size = view.node->attr.size();
    if (at >= size) {
      if (data || offset >= size) return Error(ENXIO);
      return size;
    }
    for (const Extent& extent : view.map->Overlapping(at, view.map->end)) {
      if (data) return std::max(at, extent.offset);
      if (extent.offset > at) return at;
      at = extent.end();
    }
    if (!data && at < view.map->end) return at;
    at = std::max(at, view.map->end);
  }
}

absl::StatusOr<FileReader::View> LiveReader::Look(Context& context, uint64_t offset) {
  ASSIGN_OR_RETURN(NodePtr node, path().metadata.Get(context, inode_));
  node = writes_.Overlay(std::move(node));
  if (offset >= node->attr.size() || (node->map != nullptr && node->map->Covers(offset))) {
    return View{.node = node, .map = node->map};
  }
  if (const std::scoped_lock lock(mutex_); maps_version_ == node->attr.data_version()) {
    for (const ExtentMapPtr& map : maps_) {
      if (map->Covers(offset)) return View{.node = node, .map = map};
    }
  }
  return LookAfresh(context, offset);
}

absl::StatusOr<FileReader::View> LiveReader::LookAfresh(Context& context, uint64_t offset) {
  ASSIGN_OR_RETURN(const Answer answer, path().metadata.GetExtents(context, inode_, offset));
  const uint64_t version = answer.node->attr.data_version();
  NodePtr node = writes_.Overlay(answer.node);
  // If it changed while we asked, the state that the map belongs to is recent enough.
  if (node->attr.data_version() != version) node = answer.node;
  const std::scoped_lock lock(mutex_);
  if (std::exchange(maps_version_, version) != version) maps_.clear();
  maps_.push_front(answer.node->map);
  if (maps_.size() > kMaxMaps) maps_.pop_back();
  return View{.node = std::move(node), .map = answer.node->map};
}

}  // namespace millrace::client
