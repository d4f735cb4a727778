#include "fuse/handout.h"

#include <unistd.h>

#include "common/error.h"
#include "common/trust/token.h"

namespace millrace::fuse {

Handout::Handout(const ClusterConfig& cluster, InodeId root, bool read_only)
    : cluster_(cluster.WithToken(cluster.TokenToShow())), root_(root), read_only_(read_only) {}

absl::StatusOr<std::string> Handout::For(const proto::Credentials& caller) const {
  if (!cluster_.is_secure()) return cluster_.ToString();
  ASSIGN_OR_RETURN(const Bearer own, ReadToken(cluster_.token));
  // A token for one user goes only to whoever mounted with it.
  if (own.user && caller.uid() != geteuid()) return Error(EACCES);
  proto::Claims narrowing;
  if (!own.user) *narrowing.mutable_user() = caller;
  if (root_ != kRootInode) narrowing.set_root(root_.value());
  narrowing.set_read_only(read_only_);
  ASSIGN_OR_RETURN(std::string token, NarrowToken(cluster_.token, narrowing));
  return cluster_.WithToken(std::move(token)).ToString();
}

}  // namespace millrace::fuse
