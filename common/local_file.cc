#include "common/local_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cstdio>

#include "common/error.h"
#include "common/limits.h"
#include "common/text.h"
#include "common/unique_fd.h"

namespace millrace {
namespace {

absl::Status Failed(std::string_view verb, const std::filesystem::path& path) {
  const absl::Status cause = Error(errno);
  return WithContext(cause, "cannot " + std::string(verb) + " " + Quote(path.native()));
}

}  // namespace

absl::StatusOr<std::string> ReadSmallFile(const std::filesystem::path& path) {
  const UniqueFd fd(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!fd) return Failed("open", path);
  std::string contents;
  std::array<char, 4096> block{};
  while (contents.size() <= kMiB) {
    const ssize_t count = TEMP_FAILURE_RETRY(read(fd.get(), block.data(), block.size()));
    if (count < 0) return Failed("read", path);
    if (count == 0) return contents;
    contents.append(block.data(), count);
  }
  return Error(EFBIG, Quote(path.native()) + " is larger than 1 MiB");
}

absl::Status ReplaceFile(const std::filesystem::path& path, std::string_view contents,
                         mode_t mode) {
  const std::filesystem::path draft = path.native() + ".new";
  unlink(draft.c_str());  // An old one may have a wider mode, or be open somewhere.
  const UniqueFd fd(open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
  if (!fd) return Failed("create", draft);
  while (!contents.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(write(fd.get(), contents.data(), contents.size()));
    if (count < 0) return Failed("write", draft);
    contents.remove_prefix(count);
  }
  if (fsync(fd.get()) != 0) return Failed("sync", draft);
  if (std::rename(draft.c_str(), path.c_str()) != 0) return Failed("replace", path);
  return SyncDirectory(path.has_parent_path() ? path.parent_path() : ".");
}

absl::Status SyncDirectory(const std::filesystem::path& path) {
  const UniqueFd fd(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!fd || fsync(fd.get()) != 0) return Failed("sync", path);
  return absl::OkStatus();
}

}  // namespace millrace
