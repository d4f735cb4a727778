// How blobs lie in an object of a tier. docs/format-tier.md is the specification.
//
// An object begins with an index of its blobs. Each blob follows as its frames, and each frame is
// followed by its checksum. So any run of frames is one range of the object, and can be verified
// alone. The bytes of an object follow from its blobs, so writing it twice does no harm.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/ids.h"
#include "common/limits.h"

namespace millrace::tier_object {

inline constexpr size_t kMaxMembers = 1024;
// Blobs are gathered up to this size. A larger one has an object to itself.
inline constexpr uint64_t kGatheredBytes = 64 * kMiB;
// Of one proto::ReadTier, so that it fits a message of the fabric.
inline constexpr size_t kMaxReadRanges = 256;

struct Member {
  bool operator==(const Member&) const = default;

  BlobId blob;
  uint64_t size = 0;
};

// Whether they are few and small enough for one object, and none is empty.
bool Fit(std::span<const Member> members);

// Where each member begins, and then where the object ends. They must fit.
std::vector<uint32_t> Offsets(std::span<const Member> members);

// The members of a proto::ObjectIndex. None if it is malformed.
template <typename Index>
std::vector<Member> MembersOf(const Index& index) {
  std::vector<Member> members;
  for (int i = 0; i < index.blobs_size() && index.blobs_size() == index.sizes_size(); ++i) {
    members.push_back({.blob = BlobId(index.blobs(i)), .size = index.sizes(i)});
  }
  return Fit(members) ? members : std::vector<Member>();
}

// The room that so many bytes of a blob take with their checksums.
constexpr uint64_t Framed(uint64_t bytes) {
  return bytes + (DivideRoundingUp(bytes, kFrameSize) * sizeof(uint32_t));
}

uint64_t IndexSize(size_t members);
std::string EncodeIndex(std::span<const Member> members);
// `start` may go on beyond the index. EBADMSG if it is damaged, ENOTSUP if its format is newer.
absl::StatusOr<std::vector<Member>> DecodeIndex(std::string_view start);

// `bytes` start a frame, at `offset` in the blob.
void AppendFrames(BlobId blob, uint64_t offset, std::span<const char> bytes, std::string& object);

// The inverse. It fills `bytes` and gives their checksums, or nothing if any does not match.
std::optional<std::vector<uint32_t>> TakeFrames(BlobId blob, uint64_t offset,
                                                std::span<const char> framed,
                                                std::span<char> bytes);

}  // namespace millrace::tier_object
