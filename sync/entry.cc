#include "sync/entry.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/error.h"
#include "common/limits.h"

namespace millrace::sync {

absl::Status CheckName(std::string_view name) {
  if (name.size() > kMaxNameLength) return Error(ENAMETOOLONG);
  if (name.empty() || name == "." || name == ".." || absl::StrContains(name, '/') ||
      absl::StrContains(name, '\0')) {
    return Error(EINVAL, "no file can have this name");
  }
  return absl::OkStatus();
}

bool SameContents(const Entry& wanted, const Entry& old) {
  return wanted.type() == old.type() && wanted.size == old.size && wanted.rdev == old.rdev &&
         wanted.link_target == old.link_target && (!wanted.is_file() || wanted.mtime == old.mtime);
}

bool SameOwner(const Entry& wanted, const Entry& old) {
  return (wanted.uid == kAnyId || wanted.uid == old.uid) &&
         (wanted.gid == kAnyId || wanted.gid == old.gid);
}

bool SameAttributes(const Entry& wanted, const Entry& old) {
  return wanted.bare || (wanted.mode == old.mode && wanted.mtime == old.mtime &&
                         SameOwner(wanted, old) && wanted.xattrs == old.xattrs);
}

void LimitToRightsOf(const proto::Credentials& who, Entry& entry) {
  if (who.uid() != 0) {
    if (entry.uid != who.uid()) entry.uid = kAnyId;
    if (entry.gid != who.gid() && std::ranges::count(who.groups(), entry.gid) == 0) {
      entry.gid = kAnyId;
    }
    std::erase_if(entry.xattrs, [](const auto& xattr) {
      return xattr.first.starts_with("trusted.") || xattr.first.starts_with("security.");
    });
  }
  if (entry.uid == kAnyId) entry.mode &= ~S_ISUID;
  if (entry.gid == kAnyId) entry.mode &= ~S_ISGID;
}

// FNV-1a, and then SplitMix64's finaliser, so that sums of similar inputs do not collide.
uint64_t StableHash(std::string_view bytes) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const char byte : bytes) hash = (hash ^ static_cast<uint8_t>(byte)) * 0x100000001b3;
  hash = (hash ^ (hash >> 30)) * 0xbf58476d1ce4e5b9;
  hash = (hash ^ (hash >> 27)) * 0x94d049bb133111eb;
  return hash ^ (hash >> 31);
}

uint64_t Fingerprint(const Entry& entry) {
  return StableHash(absl::StrCat(entry.name, "/", entry.mode, "/", entry.uid, "/", entry.gid, "/",
                                 entry.size, "/", entry.rdev, "/", entry.mtime, "/",
                                 entry.link_target));
}

}  // namespace millrace::sync
