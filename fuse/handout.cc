#include "fuse/handout.h"

#include <unistd.h>

#include <fstream>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "common/error.h"
#include "common/trust/token.h"

namespace millrace::fuse {
namespace {

// Nothing if the thread cannot be seen from here.
std::optional<uint32_t> FileSystemUid(pid_t thread) {
  std::ifstream status(absl::StrCat("/proc/", thread, "/task/", thread, "/status"));
  for (std::string line; std::getline(status, line);) {
    uint32_t uid = 0;
    if (line.starts_with("Uid:") && absl::SimpleAtoi(line.substr(line.rfind('\t') + 1), &uid))
      return uid;
  }
  return std::nullopt;
}

}  // namespace

Handout::Handout(const ClusterConfig& cluster, InodeId root, bool read_only)
    : cluster_(cluster.WithToken(cluster.TokenToShow())), root_(root), read_only_(read_only) {}

absl::Status Handout::CheckMayHave(const proto::Credentials& caller, pid_t thread) const {
  if (!cluster_.is_secure()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Bearer own, ReadToken(cluster_.token));
  // A token for one user goes only to whoever mounted with it.
  if (own.user && caller.uid() != geteuid()) return Error(EACCES);
  // An overlay passes a call on in the name of whoever mounted it.
  if (FileSystemUid(thread).value_or(caller.uid()) != caller.uid()) return Error(EACCES);
  return absl::OkStatus();
}

absl::StatusOr<std::string> Handout::For(const proto::Credentials& caller, pid_t thread) const {
  if (!cluster_.is_secure()) return cluster_.ToString();
  RETURN_IF_ERROR(CheckMayHave(caller, thread));
  ASSIGN_OR_RETURN(const Bearer own, ReadToken(cluster_.token));
  proto::Claims narrowing;
  if (!own.user) *narrowing.mutable_user() = caller;
  if (root_ != kRootInode) narrowing.set_root(root_.value());
  narrowing.set_read_only(read_only_);
  ASSIGN_OR_RETURN(std::string token, NarrowToken(cluster_.token, narrowing));
  return cluster_.WithToken(std::move(token)).ToString();
}

}  // namespace millrace::fuse
