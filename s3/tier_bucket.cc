#include "s3/tier_bucket.h"

#include <algorithm>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/error.h"
#include "common/limits.h"
#include "common/text.h"

namespace millrace::s3 {
namespace {

constexpr std::string_view kScheme = "s3://";
constexpr size_t kMaxUrlLength = 512;
constexpr int kTierRetries = 4;  // Their callers try again too.
constexpr size_t kMaxListed = 1000;
constexpr size_t kMaxPageName = 4 * kKiB;
constexpr size_t kVerifiedAtOnce = 16 * kMiB;

bool IsPlainName(std::string_view name) {
  const auto is_plain = [](char c) {
    return absl::ascii_isalnum(c) || c == '-' || c == '_' || c == '.';
  };
  return !name.empty() && name != "." && name != ".." && std::ranges::all_of(name, is_plain);
}

}  // namespace

absl::StatusOr<std::string> TierBucket::CleanUrl(std::string_view url) {
  std::string_view path = absl::StripSuffix(url, "/");
  const bool has_scheme = absl::ConsumePrefix(&path, kScheme);
  const std::vector<std::string_view> names = absl::StrSplit(path, '/');
  if (!has_scheme || url.size() > kMaxUrlLength || !std::ranges::all_of(names, IsPlainName)) {
    return Error(EINVAL, Quote(url) +
                             " is not s3://bucket/prefix, with names of letters, digits, "
                             "'-', '_' and '.'");
  }
  return absl::StrCat(kScheme, path);
}

TierBucket::TierBucket(const proto::Tier& tier, const Options& options)
    : label_("tier " + Quote(tier.name())), credentials_{tier.access_key(), tier.secret_key()} {
  const std::string path = absl::StrCat(absl::StripPrefix(tier.url(), kScheme), "/");
  const size_t slash = path.find('/');
  prefix_ = absl::StrCat(path.substr(slash + 1), options.cluster, "/");
  bucket_ = options.open({.name = path.substr(0, slash),
                          .endpoint = tier.endpoint(),
                          .region = tier.region(),
                          .credentials = credentials_,
                          .interrupted = options.interrupted,
                          .retries = kTierRetries,
                          .silence = options.silence});
}

std::string TierBucket::KeyOf(uint64_t object) const {
  return absl::StrCat(prefix_, absl::Hex(object, absl::kZeroPad16));
}

std::string TierBucket::Label(uint64_t object) const {
  return absl::StrCat(label_, ", object ", absl::Hex(object, absl::kZeroPad16));
}

// A server may repeat in its refusal what it was sent.
absl::Status TierBucket::Describe(const absl::Status& status, std::string_view context) const {
  if (status.ok()) return status;
  const std::string words = absl::StrReplaceAll(
      status.message(), {{credentials_.access_key, "KEY"}, {credentials_.secret_key, "SECRET"}});
  return Error(ErrnoOf(status), absl::StrCat(context, ": ", words));
}

absl::Status TierBucket::Get(uint64_t object, uint64_t offset, std::span<char> bytes) {
  return Describe(bucket_->Get(KeyOf(object), "", offset, bytes).status(), Label(object));
}

absl::Status TierBucket::Put(uint64_t object, std::span<char> bytes) {
  RETURN_IF_ERROR(Describe(bucket_->Put(KeyOf(object), {}, bytes), Label(object)));
  std::string back;
  for (size_t at = 0; at < bytes.size(); at += back.size()) {
    back.resize(std::min(kVerifiedAtOnce, bytes.size() - at));
    RETURN_IF_ERROR(Get(object, at, back));
    if (back != std::string_view(bytes.subspan(at).data(), back.size())) {
      return Error(EBADMSG, Label(object) + ": S3 gives back other bytes than it was sent");
    }
  }
  return absl::OkStatus();
}

absl::Status TierBucket::Delete(uint64_t object) {
  const absl::Status status = bucket_->Delete(KeyOf(object));
  return ErrnoOf(status) == ENOENT ? absl::OkStatus() : Describe(status, Label(object));
}

absl::StatusOr<TierBucket::Listing> TierBucket::List(const std::string& page) {
  absl::StatusOr<Page> listed = bucket_->List(prefix_, page);
  RETURN_IF_ERROR(Describe(listed.status(), label_));
  if (listed->objects.size() > kMaxListed || listed->next.size() > kMaxPageName) {
    return Error(EIO, label_ + ": S3 gives a longer listing than it may");
  }
  Listing listing = {.next_page = std::move(listed->next)};
  for (const Object& entry : listed->objects) {
    uint64_t object = 0;
    if (absl::SimpleHexAtoi(absl::StripPrefix(entry.key, prefix_), &object) &&
        entry.key == KeyOf(object)) {
      listing.objects.push_back(object);
    }
  }
  return listing;
}

absl::StatusOr<std::vector<tier_object::Member>> TierBucket::ReadIndex(uint64_t object) {
  const absl::StatusOr<Object> head = bucket_->Head(KeyOf(object));
  RETURN_IF_ERROR(Describe(head.status(), Label(object)));
  std::string start(std::min(head->size, tier_object::IndexSize(tier_object::kMaxMembers)), '\0');
  if (!start.empty()) RETURN_IF_ERROR(Get(object, 0, start));
  auto members = tier_object::DecodeIndex(start);
  RETURN_IF_ERROR(Describe(members.status(), Label(object)));
  if (tier_object::Offsets(*members).back() != head->size) {
    return Error(EBADMSG, Label(object) + ": it is not as long as its index says");
  }
  return members;
}

}  // namespace millrace::s3
