#include "cli/node/service_user.h"

#include <grp.h>
#include <pwd.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <string>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "cli/node/systemd.h"
#include "common/error.h"
#include "common/text.h"
#include "deploy/texts.h"

namespace millrace::cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* kServiceUserName = "millrace";
constexpr ServiceUser kNobody = {.uid = 65534, .gid = 65534};

}  // namespace

std::optional<ServiceUser> ServiceUser::Find(const NodeRoot& root) {
  if (root.is_this_machine()) {
    const passwd* const account = getpwnam(kServiceUserName);
    if (account == nullptr) return std::nullopt;
    return ServiceUser{.uid = account->pw_uid, .gid = account->pw_gid};
  }
  FILE* const file = std::fopen((root / "/etc/passwd").c_str(), "re");
  if (file == nullptr) return std::nullopt;
  const absl::Cleanup close_file = [file] { std::fclose(file); };
  while (const passwd* const account = fgetpwent(file)) {
    if (std::string_view(account->pw_name) == kServiceUserName) {
      return ServiceUser{.uid = account->pw_uid, .gid = account->pw_gid};
    }
  }
  return std::nullopt;
}

absl::StatusOr<ServiceUser> ServiceUser::FindOrAdd(const NodeRoot& root) {
  if (const std::optional<ServiceUser> user = Find(root)) return *user;
  RETURN_IF_ERROR(MakeNodeDirectory(root / "/etc"));
  std::vector<std::string> words = {"--inline",
                                    std::string(absl::StripAsciiWhitespace(kSysusersText))};
  if (!root.is_this_machine()) words.insert(words.begin(), "--root=" + root.path().native());
  const absl::Status added = RunSystemTool("systemd-sysusers", std::move(words));
  if (const std::optional<ServiceUser> user = Find(root)) return *user;
  return WithContext(added.ok() ? Error(ENOENT) : added,
                     "cannot add the user millrace (try `useradd --system --user-group millrace`)");
}

bool ServiceUser::CanReach(const fs::path& path) {
  const ServiceUser user = Find(NodeRoot()).value_or(kNobody);
  const pid_t child = fork();
  if (child == 0) {
    const bool became =
        setgroups(0, nullptr) == 0 && setgid(user.gid) == 0 && setuid(user.uid) == 0;
    _exit(became && access(path.c_str(), X_OK) != 0 ? 1 : 0);
  }
  int status = 0;
  if (child > 0) TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
  return status == 0;
}

absl::Status ServiceUser::Take(const fs::path& path) const {
  const auto take_one = [this](const fs::path& one) {
    const std::string failure = "cannot give " + Quote(one.native()) + " to the user millrace";
    struct stat info{};
    const bool owned = lstat(one.c_str(), &info) == 0 && info.st_uid == uid;
    // A daemon that runs there deletes files meanwhile.
    if (owned || lchown(one.c_str(), uid, gid) == 0 || errno == ENOENT) return absl::OkStatus();
    return SystemError(failure);
  };
  std::error_code error;
  if (!fs::is_directory(path, error)) return take_one(path);
  for (fs::recursive_directory_iterator entry(path, error), end; !error && entry != end;
       entry.increment(error)) {
    if (entry.depth() == 0 && entry->path().filename() == "lost+found") {
      entry.disable_recursion_pending();
    } else {
      RETURN_IF_ERROR(take_one(entry->path()));
    }
  }
  if (error) return WithContext(Error(error.value()), "cannot list " + Quote(path.native()));
  return take_one(path / ".");
}

}  // namespace millrace::cli
