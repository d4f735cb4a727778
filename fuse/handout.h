// What a mount gives a local process, so that the SDK needs no set-up: see client/mount_origin.h.
#pragma once

#include <sys/types.h>

#include <string>

#include "absl/status/statusor.h"
#include "common/cluster_config.h"
#include "common/ids.h"
#include "proto/types.pb.h"

namespace millrace::fuse {

// Thread-safe.
class Handout {
 public:
  Handout() = default;
  // `root` is the live directory that holds all that the mount shows.
  Handout(const ClusterConfig& cluster, InodeId root, bool read_only);

  // A client configuration that lets `caller` do what it could through the mount, and no more.
  absl::StatusOr<std::string> For(const proto::Credentials& caller, pid_t thread) const;
  // EACCES if there is none for `caller`.
  absl::Status CheckMayHave(const proto::Credentials& caller, pid_t thread) const;

 private:
  ClusterConfig cluster_;  // Never with the key.
  InodeId root_;
  bool read_only_ = false;
};

}  // namespace millrace::fuse
