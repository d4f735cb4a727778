#include "csi/node/mounts.h"

#include <mntent.h>

#include <array>
#include <chrono>
#include <filesystem>
#include <thread>

#include "common/error.h"
#include "common/limits.h"
#include "common/text.h"

namespace millrace::csi {
namespace {

constexpr std::chrono::seconds kCheckPatience(5);

absl::StatusOr<struct statvfs> AskMount(const std::string& mountpoint) {
  struct statvfs space{};
  if (statvfs(mountpoint.c_str(), &space) == 0) return space;
  if (errno != ENOTCONN && errno != ECONNABORTED) return SystemError("the mount fails");
  return Error(ENOTCONN, "the mount's process has ended: delete the pod, to have it made anew");
}

}  // namespace

absl::StatusOr<std::map<std::string, std::string>> ListMounts() {
  const std::unique_ptr<FILE, int (*)(FILE*)> table(setmntent("/proc/self/mounts", "re"),
                                                    endmntent);
  if (table == nullptr) return SystemError("cannot read /proc/self/mounts");
  std::map<std::string, std::string> mounts;
  std::array<char, 8 * kMaxPathLength> line{};  // An escaped byte takes four.
  for (mntent entry{}; getmntent_r(table.get(), &entry, line.data(), line.size()) != nullptr;) {
    if (std::string_view(entry.mnt_type) == "fuse.millrace") {
      mounts[entry.mnt_dir] = entry.mnt_fsname;
    }
  }
  return mounts;
}

absl::StatusOr<std::string> MountpointFor(const std::string& path) {
  const std::filesystem::path whole = (std::filesystem::path(path) / "").parent_path();
  const std::filesystem::path name = whole.filename();
  if (!whole.is_absolute() || name.empty() || name == "." || name == ".." ||
      path.find('\0') != std::string::npos) {
    return Error(EINVAL, Quote(path) + " is not the absolute path of a mountpoint");
  }
  std::error_code error;
  const std::filesystem::path parent = std::filesystem::canonical(whole.parent_path(), error);
  if (error) return WithContext(Error(error.value()), Quote(whole.parent_path().native()));
  return (parent / name).native();
}

MountChecks::Pending MountChecks::Start(const std::string& mountpoint) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(latest_, [](const auto& check) {
    return check.second.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  });
  Pending& pending = latest_[mountpoint];
  if (!pending.valid()) {
    std::packaged_task ask([mountpoint] { return AskMount(mountpoint); });
    pending = ask.get_future();
    std::thread(std::move(ask)).detach();
  }
  return pending;
}

absl::StatusOr<struct statvfs> MountChecks::Check(const std::string& mountpoint) {
  const Pending pending = Start(mountpoint);
  if (pending.wait_for(kCheckPatience) == std::future_status::ready) return pending.get();
  return Error(ETIMEDOUT, "the mount does not answer: see `millrace status`");
}

void MountChecks::Forget(const std::string& mountpoint) {
  const std::scoped_lock lock(mutex_);
  latest_.erase(mountpoint);
}

}  // namespace millrace::csi
