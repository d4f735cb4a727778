// A cache's directory: that one mount has it, which format it has, and the files in it.
//
// Others may be able to write to the directory, so nothing in it is believed unless it is a regular
// file that belongs to this user and is closed to all others.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/unique_fd.h"

namespace millrace::cache {

inline constexpr uint64_t kFormat = 1;

// Thread-safe.
class Directory {
 public:
  // Makes it if it is missing, but not its parent, and locks it. EBUSY if another mount has it, and
  // ENOTSUP for a newer format.
  static absl::StatusOr<Directory> Open(const std::filesystem::path& path);

  // Whether its path still leads to it.
  bool IsInPlace() const;

  // Notes the format, unless that is there. A full drive may prevent it.
  absl::Status Mark() const;

  std::vector<std::string> List() const;
  absl::StatusOr<UniqueFd> OpenFile(const std::string& name) const;
  absl::StatusOr<UniqueFd> CreateFile(const std::string& name) const;
  void Remove(const std::string& name) const;

 private:
  Directory(std::filesystem::path path, UniqueFd fd) : path_(std::move(path)), fd_(std::move(fd)) {}

  uint64_t ReadFormat() const;  // 0 if it is missing or damaged.

  std::filesystem::path path_;
  UniqueFd fd_;
};

}  // namespace millrace::cache
