#include "cli/users.h"

#include <grp.h>
#include <pwd.h>

#include <climits>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "cli/command.h"
#include "common/error.h"
#include "common/text.h"

namespace millrace::cli {
namespace {

absl::StatusOr<proto::Credentials> UserFromNumbers(const std::string& text) {
  std::vector<uint32_t> numbers;
  for (const std::string_view word : absl::StrSplit(text, absl::ByAnyChar(":,"))) {
    if (!absl::SimpleAtoi(word, &numbers.emplace_back())) {
      return UsageError("a user is a name, or UID:GID[,GID...], and not " + Quote(text));
    }
  }
  proto::Credentials user;
  user.set_uid(numbers[0]);
  user.set_gid(numbers[1]);
  user.mutable_groups()->Add(numbers.begin() + 2, numbers.end());
  return user;
}

}  // namespace

absl::StatusOr<proto::Credentials> FindUser(const std::string& text) {
  if (text.find(':') != std::string::npos) return UserFromNumbers(text);
  uint32_t number = 0;
  const bool is_number = absl::SimpleAtoi(text, &number);
  const passwd* const account = is_number ? getpwuid(number) : getpwnam(text.c_str());
  if (account == nullptr && is_number) return UserFromNumbers(text + ":" + text);
  if (account == nullptr) {
    return Error(ENOENT, "this machine has no user " + Quote(text) + ": write UID:GID instead");
  }
  proto::Credentials user;
  user.set_uid(account->pw_uid);
  user.set_gid(account->pw_gid);
  std::vector<gid_t> groups(NGROUPS_MAX);
  int count = NGROUPS_MAX;
  getgrouplist(std::string(account->pw_name).c_str(), user.gid(), groups.data(), &count);
  user.mutable_groups()->Add(groups.begin(), groups.begin() + std::min(count, NGROUPS_MAX));
  return user;
}

}  // namespace millrace::cli
