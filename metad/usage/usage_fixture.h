// For tests only: a metad, and short ways to ask it about usage.
#pragma once

#include <cstdint>
#include <string_view>
#include <utility>

#include "metad/trees/tree_fixture.h"

namespace millrace::metad {

class UsageTest : public TreeTest {
 protected:
  using Totals = std::pair<uint64_t, uint64_t>;  // Bytes and files.

  Totals Used(uint64_t directory) {
    const proto::Quota quota = client_.Do("get_quota { directory: $0 }", directory).quota();
    return {quota.used_bytes(), quota.used_files()};
  }

  void Limit(uint64_t directory, uint64_t bytes, uint64_t files = 0) {
    client_.Do("set_quota { directory: $0 limit_bytes: $1 limit_files: $2 }", directory, bytes,
               files);
  }

  uint64_t FileOf(uint64_t bytes, uint64_t directory, std::string_view name) {
    const uint64_t file = client_.MakeFile(directory, name);
    EXPECT_EQ(Write(file, 0, bytes), 0);
    return file;
  }

  // These return the errno.
  int Write(uint64_t file, uint64_t offset, uint64_t bytes) {
    return client_.Try("commit { inode: $0 extents { offset: $1 length: $2 data: '$3' } }", file,
                       offset, bytes, std::string(bytes, 'x'));
  }
  int Touch(uint64_t directory, std::string_view name) {
    return client_.Try("create { directory: $0 name: '$1' mode: 0100644 }", directory, name);
  }
  int Link(uint64_t file, uint64_t directory, std::string_view name, bool replace = false) {
    return client_.Try("link { inode: $0 directory: $1 name: '$2' replace: $3 }", file, directory,
                       name, replace);
  }
  int Unlink(uint64_t directory, std::string_view name) {
    return client_.Try("remove { directory: $0 name: '$1' }", directory, name);
  }
  int Move(uint64_t from, std::string_view name, uint64_t to, std::string_view new_name,
           std::string_view mode = "REPLACE") {
    return client_.Try(
        "rename { from_directory: $0 from_name: '$1' to_directory: $2 to_name: '$3' mode: $4 }",
        from, name, to, new_name, mode);
  }
  // Without a name, it is a restore.
  int Publish(uint64_t tree, uint64_t directory, std::string_view name = "") {
    return client_.Try("publish_tree { tree: $0 directory: $1 name: '$2' }", tree, directory, name);
  }
};

}  // namespace millrace::metad
