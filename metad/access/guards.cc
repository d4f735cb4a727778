#include "metad/access/guards.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "common/limits.h"
#include "common/permission.h"

namespace millrace::metad {
namespace {

constexpr int kMaxGuards = 256;
constexpr size_t kMaxGuardBytes = 64 * kKiB;

int WhatReadingTakes(const proto::Attr& attr) { return S_ISDIR(attr.mode()) ? R_OK | X_OK : R_OK; }

}  // namespace

void AddGuard(const proto::Attr& inode, proto::Guards& guards) {
  const bool holds_something = S_ISREG(inode.mode()) || (S_ISDIR(inode.mode()) && inode.size() > 0);
  const uint32_t for_all = WhatReadingTakes(inode) * 0111;
  const auto is_alike = [&](const proto::Attr& other) {
    return other.mode() == inode.mode() && other.uid() == inode.uid() &&
           other.gid() == inode.gid() && other.access_acl() == inode.access_acl();
  };
  if (!holds_something || ((inode.mode() & for_all) == for_all && inode.access_acl().empty()) ||
      guards.too_many() || std::ranges::any_of(guards.inodes(), is_alike)) {
    return;
  }
  proto::Attr& guard = *guards.add_inodes();
  guard.set_mode(inode.mode());
  guard.set_uid(inode.uid());
  guard.set_gid(inode.gid());
  guard.set_access_acl(inode.access_acl());
  if (guards.inodes_size() <= kMaxGuards && guards.ByteSizeLong() <= kMaxGuardBytes) return;
  guards.clear_inodes();
  guards.set_too_many(true);
}

bool PassesGuards(const proto::Guards& guards, const proto::Credentials& who) {
  return !guards.too_many() && std::ranges::all_of(guards.inodes(), [&](const proto::Attr& guard) {
    return MayAccess(guard, who, WhatReadingTakes(guard));
  });
}

}  // namespace millrace::metad
