#include "blob/encoder.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/log/check.h"
#include "blob/codec.h"
#include "common/error.h"
#include "common/limits.h"
#include "proto/trees.pb.h"

namespace millrace::blob {
namespace {

// Of the segments that look random, one in so many is tried all the same.
constexpr uint32_t kTryRandomEvery = 32;

}  // namespace

void EncodedBlob::ToProto(proto::NewBlob& wire) const {
  wire.set_id(written.id.value());
  wire.set_size(written.size);
  wire.set_has_surplus(written.has_surplus);
  if (segments.saves_room()) segments.ToProto(*wire.mutable_segments());
}

Encoder::Encoder(Targets& targets, Allocator& allocator, MemoryBudget& budget,
                 const proto::Layout& layout)
    : budget_(budget),
      chunk_size_(std::clamp(layout.chunk_size(), kMinChunkSize, kMaxChunkSize)),
      compresses_(layout.codec() == proto::CODEC_ZSTD),
      writer_(targets, allocator, budget, chunk_size_, layout.data_shards()) {}

absl::Status Encoder::Append(std::span<const char> bytes, Patience& patience) {
  CHECK(!ended_ && size() + bytes.size() <= kMaxBlobSize);
  RETURN_IF_ERROR(SendLeftover(patience));
  if (!compresses_) {
    const uint64_t before = writer_.size();
    const absl::Status status = writer_.Append(bytes, patience);
    segments_.Append(writer_.size() - before, writer_.size() - before);
    return status;
  }
  while (!bytes.empty()) {
    const uint64_t before = size();
    if (staged_.empty() && bytes.size() >= kMaxSegmentSize) {
      RETURN_IF_ERROR(Encode(bytes.first(kMaxSegmentSize), patience));
    } else {
      const size_t capacity = staged_.capacity();
      staged_.append(bytes.data(), std::min(bytes.size(), kMaxSegmentSize - staged_.size()));
      if (staged_.capacity() != capacity) staging_ = {budget_, staged_.capacity()};
      if (staged_.size() == kMaxSegmentSize) RETURN_IF_ERROR(EncodeStaged(patience));
    }
    bytes = bytes.subspan(size() - before);
  }
  return absl::OkStatus();
}

absl::Status Encoder::EndFrame(Patience& patience) {
  static constexpr std::array<char, kFrameSize> kPadding{};
  RETURN_IF_ERROR(Flush(patience));
  const uint64_t count = RoundUp(writer_.size(), kFrameSize) - writer_.size();
  if (size() + count > kMaxBlobSize) return Error(EFBIG, "the blob is too large");
  return Emit(count, std::span(kPadding).first(count), patience);
}

absl::Status Encoder::Finish(Patience& patience) {
  ended_ = true;
  RETURN_IF_ERROR(Flush(patience));
  return writer_.Finish(patience);
}

std::vector<EncodedBlob> Encoder::TakeBlobs() {
  ended_ = true;
  std::vector<EncodedBlob> blobs;
  for (const WrittenBlob& written : writer_.TakeBlobs()) {
    blobs.push_back({.written = written, .segments = segments_.TakeFront(written.size)});
  }
  return blobs;
}

absl::Status Encoder::Encode(std::span<const char> plain, Patience& patience) {
  const std::span<const char> frame = Shrink(plain);
  const uint64_t room = chunk_size_ - (writer_.size() % chunk_size_);
  if (frame.empty()) return Emit(plain.size(), plain, patience);
  if (frame.size() > room) return Emit(room, plain.first(room), patience);
  return Emit(plain.size(), frame, patience);
}

absl::Status Encoder::EncodeStaged(Patience& patience) {
  const uint64_t before = segments_.plain().length;
  const absl::Status status = Encode(staged_, patience);
  staged_.erase(0, segments_.plain().length - before);
  return status;
}

std::span<const char> Encoder::Shrink(std::span<const char> plain) {
  if (plain.size() <= kMinSegmentSize) return {};
  const bool is_short = plain.size() < kMaxSegmentSize;
  const bool is_due = !is_short && passed_over_ % kTryRandomEvery == 0;
  ++passed_over_;
  if (!is_due && LooksRandom(plain)) return {};
  const std::span<const char> frame = CompressSegment(plain);
  if (frame.empty()) return {};
  passed_over_ = 0;
  // A short one ends a file, and drives hold whole frames.
  const auto frames_with = [&](uint64_t length) {
    return DivideRoundingUp(writer_.size() + length, kFrameSize);
  };
  if (is_short && frames_with(frame.size()) == frames_with(plain.size())) return {};
  return frame;
}

absl::Status Encoder::Emit(uint64_t plain_length, std::span<const char> stored,
                           Patience& patience) {
  segments_.Append(plain_length, stored.size());
  const absl::Status status = writer_.Append(stored, patience);
  const std::span<const char> rest = stored.last(segments_.stored().length - writer_.size());
  leftover_.assign(rest.begin(), rest.end());
  return status;
}

absl::Status Encoder::SendLeftover(Patience& patience) {
  if (leftover_.empty()) return absl::OkStatus();
  return Emit(0, std::exchange(leftover_, {}), patience);
}

absl::Status Encoder::Flush(Patience& patience) {
  RETURN_IF_ERROR(SendLeftover(patience));
  while (!staged_.empty()) RETURN_IF_ERROR(EncodeStaged(patience));
  return absl::OkStatus();
}

}  // namespace millrace::blob
