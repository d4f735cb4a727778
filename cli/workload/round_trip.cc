#include "cli/workload/round_trip.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstring>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "cli/local/interrupt.h"
#include "cli/workload/parallel.h"
#include "common/error.h"
#include "common/limits.h"
#include "common/text.h"
#include "common/unique_fd.h"

namespace millrace::cli {
namespace {

namespace fs = std::filesystem;
using RegularFile = SourceTree::RegularFile;

constexpr size_t kThreads = 8;
constexpr size_t kCopyBytes = kMiB;

// Fills the buffer from an offset, unless the file ends first.
using Reader = std::function<absl::StatusOr<size_t>(uint64_t, std::span<char>)>;

absl::StatusOr<Reader> OpenLocal(const fs::path& path) {
  const auto fd = std::make_shared<UniqueFd>(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!*fd) return Error(errno);
  return [fd](uint64_t offset, std::span<char> buffer) -> absl::StatusOr<size_t> {
    size_t done = 0;
    while (done < buffer.size()) {
      RETURN_IF_ERROR(CheckInterrupt());
      const auto at = static_cast<off_t>(offset + done);
      const ssize_t count = pread(fd->get(), &buffer[done], buffer.size() - done, at);
      if (count < 0) return Error(errno);
      if (count == 0) break;
      done += count;
    }
    return done;
  };
}

absl::Status Differs() { return Error(EIO, "what came back differs from the original"); }

absl::Status Store(const SourceTree& tree, const RegularFile& file, const Client& client,
                   Progress& progress) {
  ASSIGN_OR_RETURN(File out, client.Open("/" + file.name, O_WRONLY | O_CREAT | O_EXCL));
  ASSIGN_OR_RETURN(const Reader source, OpenLocal(tree.root / file.name));
  thread_local std::vector<char> buffer(kCopyBytes);
  for (uint64_t offset = 0;; offset += kCopyBytes) {
    ASSIGN_OR_RETURN(const size_t count, source(offset, buffer));
    if (count > 0) RETURN_IF_ERROR(out.Write(offset, std::span(buffer).first(count)));
    progress.Add(count);
    if (count < kCopyBytes) return out.Close();
  }
}

absl::Status Compare(const fs::path& original, const Reader& copy, Progress& progress) {
  ASSIGN_OR_RETURN(const Reader source, OpenLocal(original));
  thread_local std::vector<char> expected(kCopyBytes);
  thread_local std::vector<char> actual(kCopyBytes);
  for (uint64_t offset = 0;; offset += kCopyBytes) {
    ASSIGN_OR_RETURN(const size_t count, source(offset, expected));
    ASSIGN_OR_RETURN(const size_t copied, copy(offset, actual));
    if (copied != count || std::memcmp(expected.data(), actual.data(), count) != 0)
      return Differs();
    progress.Add(count);
    if (count < kCopyBytes) return absl::OkStatus();
  }
}

absl::Status ForEachFile(const SourceTree& tree,
                         const std::function<absl::Status(const RegularFile&)>& task) {
  return ForEachInParallel(tree.files.size(), kThreads, [&](size_t index) {
    const RegularFile& file = tree.files[index];
    const absl::Status status = task(file);
    if (status.ok() || tree.HasChanged(file)) return absl::OkStatus();
    return WithContext(status, Quote(file.name));
  });
}

}  // namespace

absl::Status StoreTree(const SourceTree& tree, const Client& client, Progress& progress) {
  for (const std::string& directory : tree.directories) {
    RETURN_IF_ERROR(CheckInterrupt());
    RETURN_IF_ERROR(client.MakeDirectory("/" + directory));
  }
  for (const SourceTree::Symlink& link : tree.symlinks) {
    RETURN_IF_ERROR(CheckInterrupt());
    RETURN_IF_ERROR(client.MakeSymlink(link.target, "/" + link.name));
  }
  return ForEachFile(tree,
                     [&](const RegularFile& file) { return Store(tree, file, client, progress); });
}

absl::Status CompareThroughSdk(const SourceTree& tree, const Client& client, Progress& progress) {
  for (const std::string& directory : tree.directories) {
    RETURN_IF_ERROR(client.Stat("/" + directory).status());
  }
  for (const SourceTree::Symlink& link : tree.symlinks) {
    ASSIGN_OR_RETURN(const std::string target, client.ReadSymlink("/" + link.name));
    if (target != link.target) return WithContext(Differs(), Quote(link.name));
  }
  return ForEachFile(tree, [&](const RegularFile& file) -> absl::Status {
    ASSIGN_OR_RETURN(const File copy, client.Open("/" + file.name));
    return Compare(tree.root / file.name, std::bind_front(&File::Read, &copy), progress);
  });
}

absl::Status CompareThroughMount(const SourceTree& tree, const fs::path& mountpoint,
                                 Progress& progress) {
  for (const SourceTree::Symlink& link : tree.symlinks) {
    std::error_code ignored;
    if (fs::read_symlink(mountpoint / link.name, ignored).native() != link.target) {
      return WithContext(Differs(), Quote(link.name));
    }
  }
  return ForEachFile(tree, [&](const RegularFile& file) -> absl::Status {
    ASSIGN_OR_RETURN(const Reader copy, OpenLocal(mountpoint / file.name));
    return Compare(tree.root / file.name, copy, progress);
  });
}

}  // namespace millrace::cli
