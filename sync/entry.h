// A name in a directory, described in the same terms for every kind of tree.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "proto/types.pb.h"

namespace millrace::sync {

// As for chown: the owner or group is left to the destination.
inline constexpr uint32_t kAnyId = UINT32_MAX;

// Sorted by name. The ACLs are among them, under their Linux names.
using Xattrs = std::vector<std::pair<std::string, std::string>>;

// What the names of one file have in common: a device and an inode number.
using Identity = std::pair<uint64_t, uint64_t>;

struct Entry {
  bool is_directory() const { return S_ISDIR(mode); }
  bool is_file() const { return S_ISREG(mode); }
  uint32_t type() const { return mode & S_IFMT; }

  std::string name;
  absl::Status problem;  // Why it cannot be copied, if the listing knows.

  // Until it is described, all that is certain is whether it is a directory.
  bool described = false;
  // It has no mode or owner of its own, like an object that another tool has put into S3.
  bool bare = false;
  bool may_have_holes = false;

  uint32_t mode = 0;
  uint32_t uid = kAnyId;
  uint32_t gid = kAnyId;
  uint32_t links = 1;
  uint64_t size = 0;  // 0 for all but regular files.
  uint64_t rdev = 0;
  int64_t atime = 0;  // Nanoseconds since 1970.
  int64_t mtime = 0;
  std::string link_target;
  Xattrs xattrs;
  Identity identity;

  // For the tree that listed it.
  int64_t version = 0;
  std::shared_ptr<const void> detail;
};

// Whether `name` is one step down from its directory, and could be a file's.
absl::Status CheckName(std::string_view name);

// The quick check: type, size and mtime, or what stands for the contents of a special file.
bool SameContents(const Entry& wanted, const Entry& old);
bool SameOwner(const Entry& wanted, const Entry& old);
bool SameAttributes(const Entry& wanted, const Entry& old);

// Takes away what only root could give a file, unless `who` is root.
void LimitToRightsOf(const proto::Credentials& who, Entry& entry);

// Hashes that are the same in every release, since they are stored. The sum of its files'
// fingerprints is that of a directory.
uint64_t StableHash(std::string_view bytes);
uint64_t Fingerprint(const Entry& entry);

}  // namespace millrace::sync
