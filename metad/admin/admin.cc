#include "metad/admin/admin.h"

#include <ranges>
#include <string>
#include <string_view>

#include "common/error.h"
#include "common/stripes.h"
#include "metad/audit/audit.h"

namespace millrace::metad {
namespace {

constexpr size_t kMaxListedFaults = 1000;
constexpr int kBlobsPerPage = 4096;

absl::Status CheckMetadata(const Administration& admin, proto::Audit& result) {
  ASSIGN_OR_RETURN(const Audit audit, AuditStore(*admin.store.Snapshot()));
  for (const std::string& fault : audit.faults | std::views::take(kMaxListedFaults))
    result.add_faults(fault);
  result.set_fault_count(audit.faults.size());
  result.set_inodes(audit.inodes);
  result.set_blobs(audit.blobs);
  result.set_snapshots(audit.snapshots);
  result.set_restored(admin.targets.IsBehind());
  return absl::OkStatus();
}

absl::Status ListBlobs(const View& view, const proto::ListBlobs& request,
                       proto::AdminReply& reply) {
  // The audit reports a record that is damaged.
  const auto add = [&](std::string_view value) {
    proto::StoredBlob blob;
    if (blob.ParseFromString(value) && IsWellFormed(blob.record()))
      *reply.add_blobs() = blob.record();
  };
  if (request.only_size() > 4 * kBlobsPerPage)
    return Error(E2BIG, "too many blobs are asked for at once");
  if (!request.only().empty()) {
    return view.GetMany(Table::kBlobs, request.only(), [&](size_t, std::string_view value) {
      add(value);
      return absl::OkStatus();
    });
  }
  return view.Scan(KeyAfter(Key(Table::kBlobs, request.after())), KeyAfter(Key(Table::kBlobs)),
                   [&](std::string_view, std::string_view value) {
                     add(value);
                     return reply.blobs_size() < kBlobsPerPage;
                   });
}

absl::Status Mend(const Administration& admin, const proto::Mend& request,
                  proto::AdminReply& reply) {
  size_t declined = 0;
  for (const proto::BlobRecord& found : request.found()) {
    ASSIGN_OR_RETURN(const bool taken, admin.blobs.Relocate(found));
    if (!taken) ++declined;
  }
  if (declined > 0) {
    reply.add_warnings(
        "some lost data lies on other targets too. To use it, remove the silent targets with "
        "--dead, and run `millrace fsck --repair` again");
  }
  for (const proto::ChunkCopy& copy : request.bad_copies()) {
    Transaction transaction(admin.store);
    RETURN_IF_ERROR(
        admin.blobs.census()
            .NoteBadCopy(transaction, BlobId(copy.blob()), copy.chunk(), TargetId(copy.target()))
            .status());
    RETURN_IF_ERROR(transaction.Commit());
  }
  if (request.accept_restore() && admin.targets.IsBehind()) {
    RETURN_IF_ERROR(admin.tiering.ForgetUploads());
    RETURN_IF_ERROR(admin.targets.Edit([](Target& target) {
      target.record.clear_ahead();
      target.record.set_to_trust(true);
      return true;
    }));
    RETURN_IF_ERROR(admin.store.AcceptRestore());
  }
  admin.healer.Wake();
  return absl::OkStatus();
}

absl::Status NoteBackup(const Administration& admin) {
  proto::Counter time;
  time.set_value(admin.clock.WallNanos());
  Transaction transaction(admin.store);
  transaction.Put(Key(Table::kSingles, Single::kLastBackup), time);
  return transaction.Commit();
}

absl::Status Dispatch(const Administration& admin, const proto::AdminRequest& request,
                      proto::AdminReply& reply) {
  if (request.has_change_target()) return Perform(admin, request.change_target(), reply);
  if (request.has_pause_host()) return Perform(admin, request.pause_host(), reply);
  if (request.has_find_users()) return Perform(admin, request.find_users(), reply);
  if (request.has_check_metadata()) return CheckMetadata(admin, *reply.mutable_audit());
  if (request.has_list_blobs()) return ListBlobs(admin.store.latest(), request.list_blobs(), reply);
  if (request.has_mend()) return Mend(admin, request.mend(), reply);
  if (request.has_tier()) return admin.tiering.Administer(request.tier(), reply);
  if (request.has_note_backup()) return NoteBackup(admin);
  if (request.has_add_token()) return admin.tokens.Add(request.add_token());
  if (request.has_revoke_token()) return admin.tokens.Revoke(request.revoke_token());
  if (request.has_list_tokens()) {
    for (proto::TokenRecord& token : admin.tokens.List()) *reply.add_tokens() = std::move(token);
    return absl::OkStatus();
  }
  return Error(ENOSYS, "the request holds no call that this metad knows");
}

}  // namespace

absl::Status Administer(const Administration& admin, const proto::AdminRequest& request,
                        proto::AdminReply& reply) {
  RETURN_IF_ERROR(Dispatch(admin, request, reply));
  return admin.store.syncer().SyncNow();
}

}  // namespace millrace::metad
