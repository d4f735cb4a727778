#include "common/tier_object.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "common/checksum.h"
#include "common/error.h"

namespace millrace::tier_object {
namespace {

struct Head {
  std::array<char, 8> magic = {'M', 'I', 'L', 'L', 'T', 'I', 'E', 'R'};
  uint32_t format = 1;
  uint32_t members = 0;
};
static_assert(sizeof(Head) == 16 && sizeof(Member) == 16);

template <typename Plain>
void AppendPlain(const Plain& value, std::string& out) {
  out.append(reinterpret_cast<const char*>(&value), sizeof value);
}

template <typename Plain>
Plain PlainAt(std::span<const char> bytes, size_t offset) {
  Plain value{};
  std::memcpy(&value, bytes.data() + offset, sizeof value);
  return value;
}

}  // namespace

bool Fit(std::span<const Member> members) {
  uint64_t bytes = 0;
  for (const Member& member : members) {
    if (!member.blob || member.size == 0 || member.size > kMaxBlobSize) return false;
    bytes += member.size;
  }
  return members.size() == 1 ||
         (!members.empty() && members.size() <= kMaxMembers && bytes <= kGatheredBytes);
}

std::vector<uint32_t> Offsets(std::span<const Member> members) {
  std::vector<uint32_t> offsets = {static_cast<uint32_t>(IndexSize(members.size()))};
  for (const Member& member : members) offsets.push_back(offsets.back() + Framed(member.size));
  return offsets;
}

uint64_t IndexSize(size_t members) {
  return sizeof(Head) + (members * sizeof(Member)) + sizeof(uint64_t);
}

std::string EncodeIndex(std::span<const Member> members) {
  std::string index;
  AppendPlain(Head{.members = static_cast<uint32_t>(members.size())}, index);
  for (const Member& member : members) AppendPlain(member, index);
  AppendPlain(Fingerprint64(0, index), index);
  return index;
}

absl::StatusOr<std::vector<Member>> DecodeIndex(std::string_view start) {
  const absl::Status damaged = Error(EBADMSG, "its index is damaged");
  if (start.size() < sizeof(Head)) return damaged;
  const auto head = PlainAt<Head>(start, 0);
  if (head.magic != Head().magic) return damaged;
  if (head.format > Head().format) {
    return Error(ENOTSUP, absl::StrCat("it has format ", head.format,
                                       ", which is newer than this program's: upgrade Millrace"));
  }
  if (start.size() < IndexSize(head.members)) return damaged;
  std::vector<Member> members;
  size_t at = sizeof head;
  for (; members.size() < head.members; at += sizeof(Member)) {
    members.push_back(PlainAt<Member>(start, at));
  }
  if (PlainAt<uint64_t>(start, at) != Fingerprint64(0, start.substr(0, at)) || !Fit(members)) {
    return damaged;
  }
  return members;
}

void AppendFrames(BlobId blob, uint64_t offset, std::span<const char> bytes, std::string& object) {
  for (size_t at = 0; at < bytes.size(); at += kFrameSize) {
    const auto frame = bytes.subspan(at, std::min<size_t>(kFrameSize, bytes.size() - at));
    object.append(frame.data(), frame.size());
    AppendPlain(FrameChecksum(blob, offset + at, frame), object);
  }
}

std::optional<std::vector<uint32_t>> TakeFrames(BlobId blob, uint64_t offset,
                                                std::span<const char> framed,
                                                std::span<char> bytes) {
  if (framed.size() != Framed(bytes.size())) return std::nullopt;
  std::vector<uint32_t> checksums;
  for (size_t at = 0; at < bytes.size(); at += kFrameSize) {
    const auto frame = framed.subspan(Framed(at), std::min<size_t>(kFrameSize, bytes.size() - at));
    checksums.push_back(PlainAt<uint32_t>(framed, Framed(at) + frame.size()));
    if (checksums.back() != FrameChecksum(blob, offset + at, frame)) return std::nullopt;
    std::ranges::copy(frame, bytes.subspan(at).begin());
  }
  return checksums;
}

}  // namespace millrace::tier_object
