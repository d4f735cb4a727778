#include "client/admin/backup.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <string>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/error.h"
#include "common/local_file.h"
#include "common/text.h"
#include "common/unique_fd.h"

namespace millrace::admin {
namespace {

namespace fs = std::filesystem;

// With the time in UTC between them, names sort by age.
constexpr std::string_view kBackupPrefix = "metad-";
constexpr std::string_view kBackupSuffix = ".backup";

absl::Status MakeDurableDirectory(const fs::path& path) {
  std::error_code error;
  if (fs::is_directory(path, error)) return absl::OkStatus();
  RETURN_IF_ERROR(MakeDurableDirectory(path.parent_path()));
  fs::create_directory(path, error);
  if (error) return WithContext(Error(error.value()), "cannot make " + Quote(path.native()));
  return SyncDirectory(path.parent_path());
}

absl::StatusOr<fs::path> ChooseBackupFile(const fs::path& destination) {
  std::error_code error;
  const fs::path path = fs::absolute(destination, error);
  if (error) return WithContext(Error(error.value()), Quote(destination.native()));
  const fs::file_status found = fs::status(path, error);
  if (path.has_filename() && !fs::is_directory(found)) {
    if (!fs::exists(found) || fs::is_regular_file(found)) return path;
    return Error(EINVAL, Quote(path.native()) + " is neither a regular file nor a directory");
  }
  RETURN_IF_ERROR(MakeDurableDirectory(path));
  const std::string time = absl::FormatTime("%Y%m%dT%H%M%E3SZ", absl::Now(), absl::UTCTimeZone());
  return path / absl::StrCat(kBackupPrefix, time, kBackupSuffix);
}

bool WriteFully(int fd, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(write(fd, bytes.data(), bytes.size()));
    if (count < 0) return false;
    bytes.remove_prefix(count);
  }
  return true;
}

}  // namespace

absl::StatusOr<SavedBackup> SaveBackup(Administrator& metad, const fs::path& destination,
                                       const std::function<absl::Status(uint64_t)>& progress) {
  RETURN_IF_ERROR(metad.Status().status());
  SavedBackup saved;
  ASSIGN_OR_RETURN(saved.path, ChooseBackupFile(destination));
  const std::string failure = "cannot write " + Quote(saved.path.native());
  // Only its owner may read it, since it holds every name, and the contents of tiny files.
  std::string draft = saved.path.parent_path() / ".millrace-backup-XXXXXX";
  const UniqueFd file(mkostemp(draft.data(), O_CLOEXEC));
  if (!file) return SystemError(failure);
  absl::Cleanup discard = [&] { unlink(draft.c_str()); };

  RETURN_IF_ERROR(metad.StreamBackup([&](std::string_view bytes) {
    saved.bytes += bytes.size();
    return WriteFully(file.get(), bytes) ? progress(saved.bytes) : SystemError(failure);
  }));
  if (fsync(file.get()) != 0 || std::rename(draft.c_str(), saved.path.c_str()) != 0) {
    return SystemError(failure);
  }
  std::move(discard).Cancel();
  RETURN_IF_ERROR(SyncDirectory(saved.path.parent_path()));

  proto::AdminRequest note;
  note.mutable_note_backup();
  RETURN_IF_ERROR(WithContext(metad.Ask(note).status(),
                              Quote(saved.path.native()) + " is saved, but metad was not told"));
  return saved;
}

absl::StatusOr<fs::path> FindBackup(const fs::path& source) {
  std::error_code error;
  const bool is_directory = fs::is_directory(source, error);
  if (!error && !is_directory) return source;
  fs::path newest;
  for (fs::directory_iterator entry(source, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (name.starts_with(kBackupPrefix) && name.ends_with(kBackupSuffix)) {
      newest = std::max(newest, entry->path());
    }
  }
  if (error) return WithContext(Error(error.value()), "cannot read " + Quote(source.native()));
  if (!newest.empty()) return newest;
  return Error(ENOENT, absl::StrCat(Quote(source.native()), " holds no file named ", kBackupPrefix,
                                    "TIME", kBackupSuffix, ": name the backup itself"));
}

}  // namespace millrace::admin
