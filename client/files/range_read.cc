#include "client/files/range_read.h"

#include <algorithm>
#include <array>

#include "blob/codec.h"
#include "common/error.h"
#include "common/limits.h"

namespace millrace::client {
namespace {

void AppendZeros(uint64_t count, Bytes& bytes) {
  static std::array<char, kMiB> zeros;  // Not const, so that it takes no room in the program.
  while (count != 0) {
    const size_t length = std::min<uint64_t>(count, zeros.size());
    bytes.pieces.emplace_back(zeros.data(), length);
    count -= length;
  }
}

// Appends what lies in [from, to) of `piece`, which starts at `offset`.
void AppendClipped(std::span<const char> piece, uint64_t offset, uint64_t from, uint64_t to,
                   Bytes& bytes) {
  const uint64_t begin = std::max(offset, from);
  const uint64_t end = std::min(offset + piece.size(), to);
  if (begin < end) bytes.pieces.push_back(piece.subspan(begin - offset, end - begin));
}

}  // namespace

void Bytes::CopyTo(char* destination) const {
  for (const std::span<const char> piece : pieces) {
    destination = std::ranges::copy(piece, destination).out;
  }
}

uint64_t FileRange::EncodedBytes() const {
  uint64_t bytes = 0;
  for (const Extent& extent : map->Overlapping(offset, end())) {
    if (extent.blob == nullptr || extent.segments == nullptr || length == 0) continue;
    const ByteRange stored =
        extent.StoredFor(std::max(extent.offset, offset), std::min(extent.end(), end()));
    bytes += RoundUp(stored.length, kFrameSize);
  }
  return bytes;
}

RangeRead::RangeRead(blob::Targets& targets, std::vector<FileRange> ranges, int attempt,
                     cache::NodeCache* cache)
    : ranges_(std::move(ranges)) {
  std::vector<blob::Range> wanted;
  first_blob_range_.reserve(ranges_.size());
  for (const FileRange& range : ranges_) {
    first_blob_range_.push_back(wanted.size());
    for (const Extent& extent : range.map->Overlapping(range.offset, range.end())) {
      if (extent.blob == nullptr) continue;
      const uint64_t begin = std::max(extent.offset, range.offset);
      const uint64_t end = std::min(extent.end(), range.end());
      if (begin >= end) continue;
      if (extent.segments != nullptr) {
        const ByteRange plain = extent.PlainFor(begin, end);
        SegmentTable slice = extent.segments->Slice(plain);
        if (slice.saves_room()) {
          decodings_[wanted.size()] = std::make_unique<Decoding>(std::move(slice), plain);
        }
      }
      const ByteRange stored = extent.StoredFor(begin, end);
      wanted.push_back({.blob = extent.blob,
                        .offset = stored.offset,
                        .length = stored.length,
                        .grant = extent.grant});
    }
  }
  if (!wanted.empty()) read_ = cache::StartRead(targets, cache, wanted, attempt);
}

absl::Status RangeRead::Await(Patience& patience) const {
  return read_ == nullptr ? absl::OkStatus() : read_->Await(patience);
}

absl::Status RangeRead::Collect(size_t index, uint64_t from, uint64_t to, Bytes& bytes) const {
  const FileRange& range = ranges_[index];
  if (from == to) return absl::OkStatus();
  bytes.owners.push_back(range.map);
  bytes.owners.push_back(read_);
  size_t next_blob_range = first_blob_range_[index];
  uint64_t done = from;
  std::vector<std::span<const char>> pieces;
  for (const Extent& extent : range.map->Overlapping(range.offset, to)) {
    const size_t blob_range = extent.blob != nullptr ? next_blob_range++ : 0;
    if (extent.end() <= from) continue;
    if (extent.offset > done) AppendZeros(extent.offset - done, bytes);
    done = std::min(extent.end(), to);
    if (extent.blob == nullptr) {
      AppendClipped(extent.data, extent.offset, from, to, bytes);
      continue;
    }
    pieces.clear();
    RETURN_IF_ERROR(CollectPlain(blob_range, pieces, bytes));
    uint64_t offset = std::max(extent.offset, range.offset);
    for (const std::span<const char> piece : pieces) {
      AppendClipped(piece, offset, from, to, bytes);
      offset += piece.size();
    }
  }
  AppendZeros(to - done, bytes);
  bytes.size += to - from;
  return absl::OkStatus();
}

absl::Status RangeRead::CollectPlain(size_t blob_range, std::vector<std::span<const char>>& pieces,
                                     Bytes& bytes) const {
  RETURN_IF_ERROR(read_->Collect(blob_range, pieces));
  const auto found = decodings_.find(blob_range);
  if (found == decodings_.end()) return absl::OkStatus();
  Decoding& it = *found->second;
  std::call_once(it.once, [&] {
    it.bytes = std::make_shared_for_overwrite<char[]>(it.plain.length);
    it.status = blob::DecodeSegments(it.slice, it.plain, pieces, it.bytes.get());
  });
  pieces.assign(1, {it.bytes.get(), it.plain.length});
  bytes.owners.push_back(it.bytes);
  return it.status;
}

}  // namespace millrace::client
