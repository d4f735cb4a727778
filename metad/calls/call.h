// The calls of calls.proto. Each is a function that checks, and edits a transaction. Locking,
// leases, the commit, retries and the reporting of inodes are the same for all, and are in
// execute.h. Checks come in the order in which Linux makes them, so that the errno is the same.
#pragma once

#include <cstdint>

#include "common/clock.h"
#include "common/trust/signer.h"
#include "metad/access/reach.h"
#include "metad/clients/lease_table.h"
#include "metad/clients/lock_table.h"
#include "metad/clients/open_files.h"
#include "metad/store/transaction.h"
#include "metad/targets/blob_table.h"
#include "metad/trees/discards.h"
#include "metad/trees/view_table.h"
#include "metad/usage/reservation.h"
#include "proto/calls.pb.h"

namespace millrace::metad {

// All that calls work on.
struct Tables {
  const Clock& clock;
  Store& store;
  TargetTable& targets;
  BlobTable& blobs;
  LeaseTable& leases;
  LockTable& locks;
  OpenFiles& open_files;
  SnapshotTable& snapshots;
  ViewTable& views;
  Discards& discards;
  Ledger& ledger;
  LeaseTable::Change& emptying;  // The marks of the one thread that empties the discards.
  const Signer* signer;          // Null in a cluster without a key.
};

// One attempt at a call.
struct Call {
  const Tables& tables;
  Transaction& transaction;
  Reservation& reservation;
  const ClientId client;
  Reach& reach;
  const proto::Credentials& who;
  const bool want_leases;
  const int64_t now;  // For timestamps.
  proto::Response& response;

  const Inode* subject = nullptr;  // To be given as `node`.
  bool give_extents = true;        // With the subject, if they are few.
  bool takes_effect = false;       // Even if it writes nothing, so its outcome must be stored.

  // To be given among `others` even if they have not changed.
  absl::InlinedVector<const Inode*, 2> directories;
};

// names.cc
absl::Status Perform(Call& call, const proto::Lookup& request);
absl::Status Perform(Call& call, const proto::Link& request);
absl::Status Perform(Call& call, const proto::Remove& request);
absl::Status Perform(Call& call, const proto::PathOf& request);

// create.cc, list.cc, rename.cc
absl::Status Perform(Call& call, const proto::Create& request);
absl::Status Perform(Call& call, const proto::List& request);
absl::Status Perform(Call& call, const proto::Rename& request);

// attributes.cc
absl::Status Perform(Call& call, const proto::GetAttr& request);
absl::Status Perform(Call& call, const proto::SetAttr& request);

// xattrs.cc
absl::Status Perform(Call& call, const proto::SetXattr& request);
absl::Status Perform(Call& call, const proto::GetXattr& request);
absl::Status Perform(Call& call, const proto::ListXattrs& request);

// contents.cc
absl::Status Perform(Call& call, const proto::GetExtents& request);
absl::Status Perform(Call& call, const proto::Commit& request);
absl::Status Perform(Call& call, const proto::Fallocate& request);
absl::Status Perform(Call& call, const proto::CopyRange& request);

// locks.cc
absl::Status Perform(Call& call, const proto::Lock& request);

// space.cc
absl::Status Perform(Call& call, const proto::Allocate& request);
absl::Status Perform(Call& call, const proto::Abandon& request);
absl::Status Perform(Call& call, const proto::ReportBadChunk& request);
absl::Status Perform(Call& call, const proto::GetSpace& request);

// quotas.cc
absl::Status Perform(Call& call, const proto::GetQuota& request);
absl::Status Perform(Call& call, const proto::SetQuota& request);

// blobs.cc
absl::Status Perform(Call& call, const proto::GetBlobs& request);
absl::Status Perform(Call& call, const proto::ApplyLayouts& request);
// import.cc, publish_tree.cc
absl::Status Perform(Call& call, const proto::Import& request);
absl::Status Perform(Call& call, const proto::PublishTree& request);

// snapshots.cc
absl::Status Perform(Call& call, const proto::OpenView& request);
absl::Status Perform(Call& call, const proto::ScanView& request);
absl::Status Perform(Call& call, const proto::CloseView& request);
absl::Status Perform(Call& call, const proto::PublishSnapshot& request);
absl::Status Perform(Call& call, const proto::ListSnapshots& request);
absl::Status Perform(Call& call, const proto::DeleteSnapshot& request);

// packs.cc
absl::Status Perform(Call& call, const proto::FindSparsePacks& request);
absl::Status Perform(Call& call, const proto::Repack& request);

}  // namespace millrace::metad
