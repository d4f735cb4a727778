#include "sync/s3/object_attributes.h"

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "common/error.h"
#include "utf8_validity.h"

namespace millrace::sync::s3 {
namespace {

constexpr size_t kLongestKey = 1024;
constexpr size_t kLongestTarget = 1300;  // In Base64, with the rest, within S3's 2 KB.

constexpr const char* kMode = "millrace-mode";
constexpr const char* kUid = "millrace-uid";
constexpr const char* kGid = "millrace-gid";
constexpr const char* kMtime = "millrace-mtime";
constexpr const char* kRdev = "millrace-rdev";
constexpr const char* kTarget = "millrace-target";
constexpr const char* kFiles = "millrace-files";
constexpr const char* kListing = "millrace-listing";

template <typename Integer>
std::optional<Integer> Find(const Metadata& metadata, const char* name) {
  const auto found = metadata.find(name);
  Integer value = 0;
  if (found == metadata.end() || !absl::SimpleAtoi(found->second, &value)) return std::nullopt;
  return value;
}

bool IsSpecial(uint32_t mode) {
  return S_ISLNK(mode) || S_ISFIFO(mode) || S_ISSOCK(mode) || S_ISCHR(mode) || S_ISBLK(mode);
}

}  // namespace

absl::Status CheckKey(std::string_view key) {
  if (key.size() > kLongestKey) return Error(ENAMETOOLONG, "a key in S3 has at most 1,024 bytes");
  if (!utf8_range::IsStructurallyValid(key)) return Error(EILSEQ, "a key in S3 must be UTF-8");
  return absl::OkStatus();
}

absl::StatusOr<Metadata> ToMetadata(const Entry& entry) {
  if (entry.link_target.size() > kLongestTarget) {
    return Error(ENAMETOOLONG, "the link's target is too long for an object's metadata");
  }
  Metadata metadata = {{kMode, absl::StrCat(entry.mode)}, {kMtime, absl::StrCat(entry.mtime)}};
  if (entry.uid != kAnyId) metadata[kUid] = absl::StrCat(entry.uid);
  if (entry.gid != kAnyId) metadata[kGid] = absl::StrCat(entry.gid);
  if (entry.rdev != 0) metadata[kRdev] = absl::StrCat(entry.rdev);
  if (S_ISLNK(entry.mode)) metadata[kTarget] = absl::Base64Escape(entry.link_target);
  return metadata;
}

void ApplyMetadata(const Metadata& metadata, Entry& entry) {
  entry.described = true;
  const uint32_t mode = Find<uint32_t>(metadata, kMode).value_or(0) & (S_IFMT | ALLPERMS);
  const std::optional<int64_t> mtime = Find<int64_t>(metadata, kMtime);
  const bool may_be_special = entry.is_file() && entry.size == 0;
  if (!mtime || ((mode & S_IFMT) != entry.type() && !(may_be_special && IsSpecial(mode)))) return;
  if (S_ISLNK(mode)) {
    const auto found = metadata.find(kTarget);
    std::string target;
    if (found == metadata.end() || !absl::Base64Unescape(found->second, &target) ||
        target.empty() || absl::StrContains(target, '\0')) {
      return;
    }
    entry.link_target = std::move(target);
  }
  entry.bare = false;
  entry.mode = mode;
  entry.atime = entry.mtime = *mtime;
  entry.uid = Find<uint32_t>(metadata, kUid).value_or(kAnyId);
  entry.gid = Find<uint32_t>(metadata, kGid).value_or(kAnyId);
  if (S_ISCHR(mode) || S_ISBLK(mode)) entry.rdev = Find<uint64_t>(metadata, kRdev).value_or(0);
}

void AddSummary(const Summary& summary, uint64_t listing, Metadata& metadata) {
  metadata[kFiles] = absl::StrCat(summary.fingerprint);
  metadata[kListing] = absl::StrCat(listing);
}

std::optional<Summary> FindSummary(const Metadata& metadata, uint64_t files, uint64_t listing) {
  const std::optional<uint64_t> fingerprint = Find<uint64_t>(metadata, kFiles);
  if (!fingerprint || Find<uint64_t>(metadata, kListing) != listing) return std::nullopt;
  return Summary{.files = files, .fingerprint = *fingerprint};
}

}  // namespace millrace::sync::s3
