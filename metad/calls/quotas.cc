#include "metad/calls/quotas.h"

#include <algorithm>

#include "metad/calls/entry.h"
#include "metad/calls/privileges.h"

namespace millrace::metad {
namespace {

uint64_t AtLeastZero(int64_t used) { return std::max<int64_t>(used, 0); }

bool IsTighter(uint64_t limit, uint64_t used, uint64_t other_limit, uint64_t other_used) {
  return limit != 0 && (other_limit == 0 || limit - std::min(limit, used) <
                                                other_limit - std::min(other_limit, other_used));
}

absl::StatusOr<Inode*> ReadQuotaDirectory(Call& call, uint64_t id) {
  ASSIGN_OR_RETURN(Inode* const directory, call.transaction.Read(InodeId(id)));
  if (S_ISDIR(directory->attr().mode())) return directory;
  return Error(ENOTDIR, "only a directory has a quota");
}

absl::Status GiveQuota(Call& call, const proto::InodeRecord& directory) {
  ASSIGN_OR_RETURN(const Usage used, call.tables.ledger.UsageOf(EntriesId(directory)));
  proto::Quota& quota = *call.response.mutable_quota();
  quota.set_used_bytes(AtLeastZero(used.bytes));
  quota.set_used_files(AtLeastZero(used.files));
  quota.set_limit_bytes(directory.limit_bytes());
  quota.set_limit_files(directory.limit_files());
  return absl::OkStatus();
}

// Whoever owns the directory above could put another directory in this one's place anyway.
absl::Status CheckMaySetQuota(Call& call, const Inode& directory) {
  if (call.tables.signer != nullptr && call.reach.bearer().is_administrator) {
    return absl::OkStatus();
  }
  if (const InodeId id(directory.attr().parent()); id) {
    ASSIGN_OR_RETURN(const Inode* const parent, call.transaction.Read(id));
    const absl::Status reached = call.reach.Check(parent->record());
    if (ErrnoOf(reached) == EACCES) {
      return Error(EPERM,
                   "a token, or a mount of a subdirectory, cannot set the quota of its own top "
                   "directory: use the cluster's file, and a millrace:/// path");
    }
    RETURN_IF_ERROR(reached);
    if (ActsAsOwner(parent->attr(), call.who)) return absl::OkStatus();
  }
  return Error(EPERM,
               "only the administrator, root and the owner of the directory above may set a quota");
}

}  // namespace

absl::Status CheckRoomForName(const Call& call, const Inode& file, InodeId to, InodeId from) {
  const Charge charge = ChargeOf(file.record());
  if (!charge.account) return absl::OkStatus();
  Ledger& ledger = call.tables.ledger;
  ASSIGN_OR_RETURN(const auto trees, ledger.LimitsOn(to, {charge.account, from}));
  for (const Ledger::Balance& tree : trees) RETURN_IF_ERROR(ledger.CheckRoom(tree, charge.usage));
  return absl::OkStatus();
}

absl::Status CheckNamelessGrowth(const Call& call, const Inode& file) {
  const uint64_t bytes = file.attr().mapped_bytes();
  if (file.attr().nlink() > 0 || bytes <= file.before().attr().mapped_bytes()) {
    return absl::OkStatus();
  }
  Ledger& ledger = call.tables.ledger;
  ASSIGN_OR_RETURN(const auto trees, ledger.LimitsOn(HomeAccount(file.record())));
  // A manifest is such a file until it is published, and snapshots count against no quota.
  if (trees.empty() || call.tables.views.IsMakingSnapshot(call.client)) return absl::OkStatus();
  for (const Ledger::Balance& tree : trees) {
    RETURN_IF_ERROR(
        ledger.CheckRoom({.terms = tree.terms}, {.bytes = static_cast<int64_t>(bytes)}));
  }
  return absl::OkStatus();
}

absl::Status FindTightestQuota(Call& call, InodeId inode, proto::Quota& quota) {
  ASSIGN_OR_RETURN(const Inode* const found, call.transaction.Read(inode));
  const proto::InodeRecord& record = found->record();
  const InodeId account = S_ISDIR(record.attr().mode()) ? EntriesId(record) : HomeAccount(record);
  ASSIGN_OR_RETURN(const auto trees, call.tables.ledger.LimitsOn(account));
  for (const auto& [terms, used] : trees) {
    const uint64_t bytes = AtLeastZero(used.bytes);
    if (IsTighter(terms.limit_bytes, bytes, quota.limit_bytes(), quota.used_bytes())) {
      quota.set_limit_bytes(terms.limit_bytes);
      quota.set_used_bytes(bytes);
    }
    const uint64_t files = AtLeastZero(used.files);
    if (IsTighter(terms.limit_files, files, quota.limit_files(), quota.used_files())) {
      quota.set_limit_files(terms.limit_files);
      quota.set_used_files(files);
    }
  }
  return absl::OkStatus();
}

absl::Status Perform(Call& call, const proto::GetQuota& request) {
  ASSIGN_OR_RETURN(const Inode* const directory, ReadQuotaDirectory(call, request.directory()));
  RETURN_IF_ERROR(CheckAccess(directory->attr(), call.who, R_OK));
  return GiveQuota(call, directory->record());
}

absl::Status Perform(Call& call, const proto::SetQuota& request) {
  ASSIGN_OR_RETURN(Inode* const directory, ReadQuotaDirectory(call, request.directory()));
  RETURN_IF_ERROR(CheckNotGone(call, *directory));
  RETURN_IF_ERROR(CheckMaySetQuota(call, *directory));
  if (request.has_limit_bytes()) directory->Amend().set_limit_bytes(request.limit_bytes());
  if (request.has_limit_files()) directory->Amend().set_limit_files(request.limit_files());
  return GiveQuota(call, directory->record());
}

}  // namespace millrace::metad
