#include "blob/codec.h"

#include <zstd.h>

#include <algorithm>
#include <array>
#include <memory>
#include <vector>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "common/error.h"

namespace millrace::blob {
namespace {

constexpr int kZstdLevel = 3;

struct Compressor {
  Compressor() {
    CHECK(context != nullptr);
    ZSTD_CCtx_setParameter(context.get(), ZSTD_c_compressionLevel, kZstdLevel);
    // The frames' CRCs cover what is stored. This one covers the way there and back.
    ZSTD_CCtx_setParameter(context.get(), ZSTD_c_checksumFlag, 1);
  }

  std::unique_ptr<ZSTD_CCtx, decltype(&ZSTD_freeCCtx)> context{ZSTD_createCCtx(), ZSTD_freeCCtx};
  std::vector<char> frame = std::vector<char>(ZSTD_compressBound(kMaxSegmentSize));
};

struct Decompressor {
  Decompressor() { CHECK(context != nullptr); }

  absl::Status Run(std::span<const char> frame, std::span<char> plain) const {
    const size_t size =
        ZSTD_decompressDCtx(context.get(), plain.data(), plain.size(), frame.data(), frame.size());
    if (size == plain.size()) return absl::OkStatus();
    return Error(EIO, absl::StrCat("compressed data does not decode: ",
                                   ZSTD_isError(size) != 0 ? ZSTD_getErrorName(size)
                                                           : "it has the wrong length"));
  }

  std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context{ZSTD_createDCtx(), ZSTD_freeDCtx};
  std::vector<char> joined = std::vector<char>(kMaxSegmentSize);  // A frame that came in pieces.
  std::vector<char> whole = std::vector<char>(kMaxSegmentSize);   // One of which part is wanted.
};

// Hands out the bytes of several pieces, in order. The caller takes no more than there are.
class PieceCursor {
 public:
  explicit PieceCursor(std::span<const std::span<const char>> pieces) : rest_(pieces) {}

  void CopyTo(size_t count, char* out) {
    while (count != 0) {
      const std::span<const char> part = TakeUpTo(count);
      out = std::ranges::copy(part, out).out;
      count -= part.size();
    }
  }

  // They are copied to `spare` only if they lie in more than one piece.
  std::span<const char> Take(size_t count, char* spare) {
    const std::span<const char> part = TakeUpTo(count);
    if (part.size() == count) return part;
    CopyTo(count - part.size(), std::ranges::copy(part, spare).out);
    return {spare, count};
  }

 private:
  std::span<const char> TakeUpTo(size_t count) {
    for (; piece_.empty(); rest_ = rest_.subspan(1)) piece_ = rest_.front();
    const std::span<const char> part = piece_.first(std::min(count, piece_.size()));
    piece_ = piece_.subspan(part.size());
    return part;
  }

  std::span<const char> piece_;
  std::span<const std::span<const char>> rest_;
};

}  // namespace

bool LooksRandom(std::span<const char> plain) {
  // Among so many samples of noise, 511 pairs are equal, give or take 23.
  constexpr size_t kSamples = 512;
  constexpr size_t kFewEqualPairs = 600;
  // Neighbouring bytes are sampled together, which touches few cache lines and sees every byte of
  // an array's elements.
  constexpr size_t kRun = 32;
  if (plain.size() < kSamples) return false;
  const size_t stride = plain.size() / (kSamples / kRun);
  std::array<uint16_t, 256> seen{};
  size_t equal_pairs = 0;
  for (size_t run = 0; run < kSamples / kRun; ++run) {
    for (const char byte : plain.subspan(run * stride, kRun)) {
      equal_pairs += seen[static_cast<uint8_t>(byte)]++;
    }
  }
  return equal_pairs < kFewEqualPairs;
}

std::span<const char> CompressSegment(std::span<const char> plain) {
  thread_local Compressor zstd;
  const size_t size = ZSTD_compress2(zstd.context.get(), zstd.frame.data(), zstd.frame.size(),
                                     plain.data(), plain.size());
  if (ZSTD_isError(size) != 0 || size >= plain.size() - (plain.size() / 16)) return {};
  return std::span(zstd.frame).first(size);
}

absl::Status DecodeSegments(const SegmentTable& slice, ByteRange wanted,
                            std::span<const std::span<const char>> stored, char* out) {
  thread_local Decompressor zstd;
  uint64_t given = 0;
  for (const std::span<const char> piece : stored) given += piece.size();
  CHECK_EQ(given, slice.stored().length);

  PieceCursor cursor(stored);
  for (size_t i = 0; i < slice.size(); ++i) {
    const Segment segment = slice[i];
    const uint64_t begin = std::max(segment.plain.offset, wanted.offset);
    const std::span<char> part(out + (begin - wanted.offset),
                               std::min(segment.plain.end(), wanted.end()) - begin);
    if (!segment.is_compressed()) {
      cursor.CopyTo(part.size(), part.data());
      continue;
    }
    const std::span<const char> frame = cursor.Take(segment.stored.length, zstd.joined.data());
    if (part.size() == segment.plain.length) {
      RETURN_IF_ERROR(zstd.Run(frame, part));
    } else {
      const std::span<char> whole = std::span(zstd.whole).first(segment.plain.length);
      RETURN_IF_ERROR(zstd.Run(frame, whole));
      std::ranges::copy(whole.subspan(begin - segment.plain.offset, part.size()), part.begin());
    }
  }
  return absl::OkStatus();
}

}  // namespace millrace::blob
