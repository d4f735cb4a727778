#include "common/checksum.h"

#include <string>
#include <vector>

#include "common/limits.h"
#include "common/testing.h"

namespace millrace {
namespace {

using namespace std::string_view_literals;

// CRC32C from its definition, a bit at a time.
uint32_t PlainCrc32c(std::string_view bytes) {
  uint32_t crc = UINT32_MAX;
  for (const char byte : bytes) {
    crc ^= static_cast<uint8_t>(byte);
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ ((crc & 1) * 0x82f63b78);
  }
  return ~crc;
}

TEST(Checksums, PinTheStoredFormat) {
  // The vector of RFC 3720, B.4, for the bytes 0 to 31. The id and offset are the first sixteen.
  EXPECT_EQ(FrameChecksum(BlobId(0x0706050403020100), 0x0f0e0d0c0b0a0908,
                          "\x10\x11\x12\x13\x14\x15\x16\x17\x18\x19\x1a\x1b\x1c\x1d\x1e\x1f"sv),
            0x46dd794e);

  const std::string bytes = Noise(1, kFrameSize + 5);
  const std::string first("\7\0\0\0\0\0\0\0\0\x10\0\0\0\0\0\0"sv);
  const std::string second("\7\0\0\0\0\0\0\0\0\x20\0\0\0\0\0\0"sv);
  EXPECT_THAT(FrameChecksums(BlobId(7), kFrameSize, bytes),
              testing::ElementsAre(PlainCrc32c(first + bytes.substr(0, kFrameSize)),
                                   PlainCrc32c(second + bytes.substr(kFrameSize))));
}

TEST(Checksums, FailForOtherBytesOrAnotherPlace) {
  std::string bytes = Noise(2, 3 * kFrameSize);
  const std::vector<uint32_t> sums = FrameChecksums(BlobId(7), 0, bytes);
  EXPECT_TRUE(FramesMatch(BlobId(7), 0, bytes, sums));
  EXPECT_FALSE(FramesMatch(BlobId(8), 0, bytes, sums));
  EXPECT_FALSE(FramesMatch(BlobId(7), kFrameSize, bytes, sums));
  EXPECT_FALSE(FramesMatch(BlobId(7), 0, bytes, std::span(sums).first(2)));
  EXPECT_FALSE(FramesMatch(BlobId(7), 0, std::span(bytes).first(bytes.size() - 1), sums));
  bytes.back() ^= 1;
  EXPECT_FALSE(FramesMatch(BlobId(7), 0, bytes, sums));
}

}  // namespace
}  // namespace millrace
