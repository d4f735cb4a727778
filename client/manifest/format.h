// What the writer and the reader of a manifest share. docs/format-manifest.md is the specification.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

#include "common/checksum.h"
#include "common/limits.h"

namespace millrace::client::manifest_format {

static_assert(std::endian::native == std::endian::little);

inline constexpr uint32_t kVersion = 4;
inline constexpr std::array<char, 8> kMagic = {'M', 'I', 'L', 'L', 'M', 'A', 'N', 'I'};
inline constexpr int kEntryBits = 28;
inline constexpr uint32_t kMaxEntries = uint32_t{1} << kEntryBits;

struct DirectoryRow {
  uint32_t entry = 0;
  uint32_t first_child = 0;
  uint32_t children = 0;
};

// An inode that may have several names.
struct LinkRow {
  uint32_t entry = 0;  // The name whose record describes it.
  uint32_t names = 0;
};

struct Footer {
  // Where each part starts in the index. The heap starts at 0.
  uint64_t entries_at() const { return heap_size; }
  uint64_t directories_at() const { return entries_at() + (entries * sizeof(uint64_t)); }
  uint64_t links_at() const { return directories_at() + (directories * sizeof(DirectoryRow)); }
  uint64_t files_at() const { return links_at() + (links * sizeof(LinkRow)); }
  uint64_t checksums_at() const { return files_at() + (files * sizeof(uint32_t)); }
  uint64_t blocks() const { return DivideRoundingUp(checksums_at(), kFrameSize); }
  uint64_t index_size() const {
    return checksums_at() + (blocks() * sizeof(uint32_t)) + sizeof(Footer);
  }

  uint32_t RightChecksum() const {
    return FrameChecksum(BlobId(), 0,
                         {reinterpret_cast<const char*>(this), offsetof(Footer, checksum)});
  }

  uint64_t salt = 0;
  uint64_t packed_size = 0;
  uint64_t heap_size = 0;
  uint32_t entries = 0;
  uint32_t directories = 0;
  uint32_t links = 0;
  uint32_t files = 0;
  uint32_t checksum = 0;
  uint32_t version = kVersion;
  std::array<char, 8> magic = kMagic;
};
static_assert(sizeof(Footer) == 56);

template <typename Plain>
void PutFixed(std::string& out, const Plain& value) {
  out.append(reinterpret_cast<const char*>(&value), sizeof value);
}

inline void PutNumber(std::string& out, uint64_t value) {
  for (; value >= 0x80; value >>= 7) out.push_back(static_cast<char>(value | 0x80));
  out.push_back(static_cast<char>(value));
}

inline void PutBytes(std::string& out, std::string_view bytes) {
  PutNumber(out, bytes.size());
  out.append(bytes);
}

// `value - base` modulo 2^64, short if the two are close.
inline void PutDifference(std::string& out, int64_t value, int64_t base) {
  const uint64_t difference = static_cast<uint64_t>(value) - static_cast<uint64_t>(base);
  PutNumber(out, (difference << 1) ^ (0 - (difference >> 63)));
}

// Takes what the functions above have put. Past the end it gives zeros, and is no longer ok().
class Fields {
 public:
  explicit Fields(std::string_view bytes) : rest_(bytes) {}

  bool ok() const { return ok_; }
  bool empty() const { return rest_.empty(); }
  size_t left() const { return rest_.size(); }

  template <typename Plain>
  Plain Fixed() {
    Plain value{};
    const std::string_view bytes = Take(sizeof value);
    if (ok_) std::memcpy(&value, bytes.data(), sizeof value);
    return value;
  }

  uint64_t Number() {
    uint64_t value = 0;
    for (int shift = 0; shift < 64 && !rest_.empty(); shift += 7) {
      const auto byte = static_cast<uint8_t>(rest_.front());
      rest_.remove_prefix(1);
      value |= uint64_t{byte & 0x7FU} << shift;
      if (byte < 0x80) return value;
    }
    Fail();
    return 0;
  }

  uint32_t SmallNumber() {
    const uint64_t value = Number();
    if (value > UINT32_MAX) Fail();
    return static_cast<uint32_t>(value);
  }

  std::string_view Bytes() { return Take(Number()); }

  int64_t Difference(int64_t base) {
    const uint64_t folded = Number();
    return static_cast<int64_t>(static_cast<uint64_t>(base) + ((folded >> 1) ^ (0 - (folded & 1))));
  }

 private:
  std::string_view Take(uint64_t size) {
    if (size > rest_.size()) Fail();
    const std::string_view bytes = rest_.substr(0, size);
    rest_.remove_prefix(bytes.size());
    return bytes;
  }

  void Fail() {
    ok_ = false;
    rest_ = {};
  }

  std::string_view rest_;
  bool ok_ = true;
};

}  // namespace millrace::client::manifest_format
