#include "client/cache/directory.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <array>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/error.h"

namespace millrace::cache {
namespace {

constexpr const char* kMarkName = "millrace-cache.toml";
constexpr std::string_view kMarkPrefix = "format = ";
constexpr int kFileFlags = O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC;

}  // namespace

absl::StatusOr<Directory> Directory::Open(const std::filesystem::path& path) {
  if (mkdir(path.c_str(), S_IRWXU) != 0 && errno != EEXIST) return Error(errno);
  UniqueFd fd(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!fd || faccessat(fd.get(), ".", W_OK | X_OK, AT_EACCESS) != 0) return Error(errno);
  if (flock(fd.get(), LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK) return Error(errno);
    return Error(EBUSY, "another mount is using it: give each mount a directory of its own");
  }
  Directory directory(path, std::move(fd));
  if (const uint64_t format = directory.ReadFormat(); format > kFormat) {
    return Error(ENOTSUP, absl::StrCat("it has format ", format, ", and this version knows only ",
                                       kFormat, ": upgrade Millrace, or empty the directory"));
  }
  return directory;
}

bool Directory::IsInPlace() const {
  struct stat held{};
  struct stat named{};
  return fstat(fd_.get(), &held) == 0 && stat(path_.c_str(), &named) == 0 &&
         held.st_dev == named.st_dev && held.st_ino == named.st_ino;
}

uint64_t Directory::ReadFormat() const {
  const absl::StatusOr<UniqueFd> file = OpenFile(kMarkName);
  std::array<char, 64> buffer{};
  const ssize_t size = file.ok() ? read(file->get(), buffer.data(), buffer.size()) : 0;
  if (size <= 0) return 0;
  std::string_view text(buffer.data(), size);
  text = text.substr(0, text.find('\n'));
  uint64_t format = 0;
  return absl::ConsumePrefix(&text, kMarkPrefix) && absl::SimpleAtoi(text, &format) ? format : 0;
}

absl::Status Directory::Mark() const {
  if (ReadFormat() == kFormat) return absl::OkStatus();
  Remove(kMarkName);
  ASSIGN_OR_RETURN(const UniqueFd file, CreateFile(kMarkName));
  const std::string text = absl::StrCat(kMarkPrefix, kFormat, "\n");
  return write(file.get(), text.data(), text.size()) < 0 ? Error(errno) : absl::OkStatus();
}

std::vector<std::string> Directory::List() const {
  std::vector<std::string> names;
  DIR* const listing = fdopendir(openat(fd_.get(), ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (listing == nullptr) return names;
  while (const dirent* entry = readdir(listing)) names.emplace_back(entry->d_name);
  closedir(listing);
  return names;
}

absl::StatusOr<UniqueFd> Directory::OpenFile(const std::string& name) const {
  UniqueFd file(openat(fd_.get(), name.c_str(), kFileFlags));
  struct stat info{};
  if (!file || fstat(file.get(), &info) != 0) return Error(errno);
  if (!S_ISREG(info.st_mode) || info.st_uid != geteuid() || info.st_nlink != 1 ||
      (info.st_mode & (S_IRWXG | S_IRWXO)) != 0) {
    return Error(EPERM);
  }
  return file;
}

absl::StatusOr<UniqueFd> Directory::CreateFile(const std::string& name) const {
  UniqueFd file(openat(fd_.get(), name.c_str(), kFileFlags | O_CREAT | O_EXCL, S_IRUSR | S_IWUSR));
  if (!file) return Error(errno);
  return file;
}

void Directory::Remove(const std::string& name) const { unlinkat(fd_.get(), name.c_str(), 0); }

}  // namespace millrace::cache
