#include "client/manifest/cache.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <vector>

#include "absl/strings/str_cat.h"
#include "common/error.h"
#include "common/limits.h"

namespace millrace::client {
namespace {

constexpr std::string_view kCopy = ".manifest";
constexpr std::string_view kDraft = ".manifest-draft";
constexpr uint64_t kFetchStep = 4 * kMiB;
// The process that is fetching may have been stopped.
constexpr absl::Duration kWaitForOthers = absl::Seconds(10);

// Not under the home directory, which may be shared by machines, or be on Millrace itself.
std::string DefaultDirectory() {
  const char* chosen = std::getenv("MILLRACE_MANIFEST_CACHE");
  if (chosen != nullptr && *chosen != '\0') return chosen;
  return absl::StrCat("/var/tmp/millrace-manifests-", geteuid());
}

std::unique_ptr<Mapping> MapCopy(int directory, const std::string& name,
                                 std::optional<uint64_t> wanted_size) {
  const UniqueFd file(openat(directory, name.c_str(), O_RDONLY | O_NOFOLLOW | O_CLOEXEC));
  struct stat info{};
  if (!file || fstat(file.get(), &info) != 0) return nullptr;
  const uint64_t size = info.st_size;
  if (size != wanted_size.value_or(size)) return nullptr;
  const void* memory = mmap(nullptr, size, PROT_READ, MAP_SHARED, file.get(), 0);
  if (memory == MAP_FAILED) return nullptr;
  futimens(file.get(), nullptr);  // Eviction goes by this time.
  return std::make_unique<Mapping>(std::string_view(static_cast<const char*>(memory), size));
}

// Whether `file` has been locked, and is still the draft: its last holder may have renamed it.
bool LockDraft(int directory, const std::string& name, const UniqueFd& file) {
  struct stat held{};
  struct stat named{};
  return flock(file.get(), LOCK_EX | LOCK_NB) == 0 && fstat(file.get(), &held) == 0 &&
         fstatat(directory, name.c_str(), &named, AT_SYMLINK_NOFOLLOW) == 0 &&
         held.st_ino == named.st_ino;
}

// None if it cannot be had in time.
absl::StatusOr<UniqueFd> AwaitDraft(int directory, const std::string& name, Patience patience) {
  while (true) {
    UniqueFd file(openat(directory, name.c_str(), O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC,
                         S_IRUSR | S_IWUSR));
    if (!file || LockDraft(directory, name, file)) return file;
    const absl::Status waited = patience.Pause(Error(EBUSY, "another process is fetching it"));
    if (ErrnoOf(waited) == EINTR) return waited;
    if (!waited.ok()) return UniqueFd();
  }
}

// False if the file would not take the bytes.
absl::StatusOr<bool> Fill(int file, uint64_t size, ManifestCache::Fetch fetch) {
  if (ftruncate(file, 0) != 0) return false;
  std::string buffer;
  for (uint64_t offset = 0; offset < size; offset += buffer.size()) {
    buffer.resize(std::min(kFetchStep, size - offset));
    RETURN_IF_ERROR(fetch(offset, buffer));
    if (write(file, buffer.data(), buffer.size()) != std::ssize(buffer)) return false;
  }
  return fdatasync(file) == 0;
}

}  // namespace

Mapping::~Mapping() { munmap(const_cast<char*>(bytes_.data()), bytes_.size()); }

ManifestCache::ManifestCache(std::string directory, uint64_t max_bytes)
    : directory_(directory.empty() ? DefaultDirectory() : std::move(directory)),
      max_bytes_(max_bytes) {}

absl::StatusOr<std::unique_ptr<Mapping>> ManifestCache::Get(const std::string& key, uint64_t size,
                                                            Fetch fetch, Patience& patience) const {
  ASSIGN_OR_RETURN(std::unique_ptr<Mapping> mapping, GetShared(key, size, fetch, patience));
  if (mapping != nullptr) return mapping;
  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return SystemError("cannot hold the snapshot's manifest in memory");
  const std::span<char> bytes(static_cast<char*>(memory), size);
  mapping = std::make_unique<Mapping>(std::string_view(bytes.data(), size));
  for (uint64_t offset = 0; offset < size; offset += kFetchStep) {
    RETURN_IF_ERROR(fetch(offset, bytes.subspan(offset, std::min(kFetchStep, size - offset))));
  }
  return mapping;
}

absl::StatusOr<std::unique_ptr<Mapping>> ManifestCache::GetShared(const std::string& key,
                                                                  uint64_t size, Fetch fetch,
                                                                  Patience& patience) const {
  const UniqueFd opened = OpenDirectory();
  if (!opened || size > max_bytes_) return nullptr;
  const int directory = opened.get();
  const std::string copy = absl::StrCat(key, kCopy);
  const std::string draft = absl::StrCat(key, kDraft);
  if (std::unique_ptr<Mapping> mapping = MapCopy(directory, copy, size)) return mapping;
  ASSIGN_OR_RETURN(const UniqueFd file,
                   AwaitDraft(directory, draft, patience.Renewed(kWaitForOthers)));
  if (!file) return MapCopy(directory, copy, size);

  absl::StatusOr<bool> filled = false;
  if (MapCopy(directory, copy, size) == nullptr) {
    MakeRoom(directory, size);
    filled = Fill(file.get(), size, fetch);
  }
  if (!filled.value_or(false) || renameat(directory, draft.c_str(), directory, copy.c_str()) != 0) {
    unlinkat(directory, draft.c_str(), 0);
  }
  RETURN_IF_ERROR(filled.status());
  return MapCopy(directory, copy, size);
}

absl::StatusOr<UniqueFd> ManifestCache::TakeTurn(const std::string& key, Patience& patience) const {
  const UniqueFd directory = OpenDirectory();
  if (!directory) return UniqueFd();
  return AwaitDraft(directory.get(), absl::StrCat(key, "-turn", kDraft), patience);
}

std::unique_ptr<Mapping> ManifestCache::Find(const std::string& key) const {
  const UniqueFd directory = OpenDirectory();
  return directory ? MapCopy(directory.get(), absl::StrCat(key, kCopy), std::nullopt) : nullptr;
}

void ManifestCache::Discard(const std::string& key) const {
  if (const UniqueFd directory = OpenDirectory()) {
    unlinkat(directory.get(), absl::StrCat(key, kCopy).c_str(), 0);
  }
}

UniqueFd ManifestCache::OpenDirectory() const {
  mkdir(directory_.c_str(), S_IRWXU);
  UniqueFd directory(open(directory_.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  struct stat info{};
  if (!directory || fstat(directory.get(), &info) != 0 || info.st_uid != geteuid() ||
      (info.st_mode & (S_IRWXG | S_IRWXO)) != 0) {
    return {};
  }
  return directory;
}

// Removes abandoned drafts, and the copies that were opened longest ago.
void ManifestCache::MakeRoom(int directory, uint64_t wanted) const {
  struct Copy {
    absl::Time used;
    uint64_t size = 0;
    std::string name;
  };
  std::vector<Copy> copies;
  uint64_t total = RoundUp(wanted, kFrameSize);
  DIR* const listing = fdopendir(openat(directory, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (listing == nullptr) return;
  while (const dirent* entry = readdir(listing)) {
    const std::string name = entry->d_name;
    struct stat info{};
    if (fstatat(directory, name.c_str(), &info, AT_SYMLINK_NOFOLLOW) != 0) continue;
    const uint64_t size = RoundUp(info.st_size, kFrameSize);
    if (name.ends_with(kCopy)) {
      copies.push_back({.used = absl::TimeFromTimespec(info.st_mtim), .size = size, .name = name});
      total += size;
    } else if (name.ends_with(kDraft)) {
      const UniqueFd file(openat(directory, name.c_str(), O_WRONLY | O_NOFOLLOW | O_CLOEXEC));
      if (file && LockDraft(directory, name, file)) {
        unlinkat(directory, name.c_str(), 0);
      } else {
        total += size;
      }
    }
  }
  closedir(listing);
  std::ranges::sort(copies, {}, &Copy::used);
  for (const Copy& copy : copies) {
    if (total <= max_bytes_) return;
    unlinkat(directory, copy.name.c_str(), 0);
    total -= copy.size;
  }
}

}  // namespace millrace::client
