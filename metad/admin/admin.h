// What administrators ask of metad: see proto/admin.proto. Several of these read every blob or
// every inode. They do so from a snapshot of the database, and hold up nobody.
#pragma once

#include <mutex>

#include "absl/status/status.h"
#include "common/clock.h"
#include "metad/access/token_table.h"
#include "metad/healing/healer.h"
#include "metad/tiers/tiering.h"
#include "proto/admin.pb.h"

namespace millrace::metad {

struct Administration {
  const Clock& clock;
  Store& store;
  TargetTable& targets;
  BlobTable& blobs;
  Healer& healer;
  Tiering& tiering;
  TokenTable& tokens;
  std::mutex& changing;  // A change to targets is judged and made under it.
};

// What it has changed is durable on success.
absl::Status Administer(const Administration& admin, const proto::AdminRequest& request,
                        proto::AdminReply& reply);

// target_changes.cc
absl::Status Perform(const Administration& admin, const proto::ChangeTarget& request,
                     proto::AdminReply& reply);
absl::Status Perform(const Administration& admin, const proto::PauseHost& request,
                     proto::AdminReply& reply);
// blob_users.cc
absl::Status Perform(const Administration& admin, const proto::FindUsers& request,
                     proto::AdminReply& reply);

}  // namespace millrace::metad
