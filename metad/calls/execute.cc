#include "metad/calls/execute.h"

#include <algorithm>

#include "common/attr.h"
#include "metad/calls/authorize.h"
#include "metad/calls/node.h"
#include "metad/calls/privileges.h"

namespace millrace::metad {
namespace {

using Request = proto::Request;

absl::Status Dispatch(Call& call, const Request& request) {
  // clang-format off
  switch (request.call_case()) {
    case Request::kLookup:          return Perform(call, request.lookup());
    case Request::kList:            return Perform(call, request.list());
    case Request::kCreate:          return Perform(call, request.create());
    case Request::kLink:            return Perform(call, request.link());
    case Request::kRemove:          return Perform(call, request.remove());
    case Request::kRename:          return Perform(call, request.rename());
    case Request::kPathOf:          return Perform(call, request.path_of());
    case Request::kGetAttr:         return Perform(call, request.get_attr());
    case Request::kSetAttr:         return Perform(call, request.set_attr());
    case Request::kSetXattr:        return Perform(call, request.set_xattr());
    case Request::kGetXattr:        return Perform(call, request.get_xattr());
    case Request::kListXattrs:      return Perform(call, request.list_xattrs());
    case Request::kGetExtents:      return Perform(call, request.get_extents());
    case Request::kAllocate:        return Perform(call, request.allocate());
    case Request::kAbandon:         return Perform(call, request.abandon());
    case Request::kCommit:          return Perform(call, request.commit());
    case Request::kFallocate:       return Perform(call, request.fallocate());
    case Request::kCopyRange:       return Perform(call, request.copy_range());
    case Request::kSync:            return absl::OkStatus();
    case Request::kReportBadChunk:  return Perform(call, request.report_bad_chunk());
    case Request::kGetSpace:        return Perform(call, request.get_space());
    case Request::kLock:            return Perform(call, request.lock());
    case Request::kImportEntries:   return Perform(call, request.import_entries());
    case Request::kOpenView:        return Perform(call, request.open_view());
    case Request::kScanView:        return Perform(call, request.scan_view());
    case Request::kCloseView:       return Perform(call, request.close_view());
    case Request::kPublishSnapshot: return Perform(call, request.publish_snapshot());
    case Request::kListSnapshots:   return Perform(call, request.list_snapshots());
    case Request::kDeleteSnapshot:  return Perform(call, request.delete_snapshot());
    case Request::kPublishTree:     return Perform(call, request.publish_tree());
    case Request::kFindSparsePacks: return Perform(call, request.find_sparse_packs());
    case Request::kRepack:          return Perform(call, request.repack());
    case Request::kGetBlobs:        return Perform(call, request.get_blobs());
    case Request::kApplyLayouts:    return Perform(call, request.apply_layouts());
    case Request::kGetQuota:        return Perform(call, request.get_quota());
    case Request::kSetQuota:        return Perform(call, request.set_quota());
    case Request::CALL_NOT_SET:     break;
  }
  // clang-format on
  return Error(ENOSYS, "the request holds no call that this metad knows");
}

// Nobody may change a manifest, short of deleting its snapshot.
absl::Status CheckManifestsStay(const Transaction& transaction) {
  for (const Inode& inode : transaction.inodes()) {
    if (inode.changed() && !inode.is_new() && inode.before().manifest_in() != 0 &&
        inode.record().manifest_in() != 0) {
      return ManifestIsReadOnly();
    }
  }
  return absl::OkStatus();
}

bool IsReported(const Call& call, const Inode& inode) {
  return &inode == call.subject || inode.changed() ||
         std::ranges::find(call.directories, &inode) != call.directories.end();
}

void ReportInodes(const Call& call) {
  for (const Inode& inode : call.transaction.inodes()) {
    if (inode.changed()) call.response.set_changed(true);
    if (&inode == call.subject) {
      *call.response.mutable_node()->mutable_attr() = inode.attr();
    } else if (IsReported(call, inode)) {
      *call.response.add_others() = inode.attr();
    }
  }
}

void GrantLeases(const Call& call) {
  auto& granted = *call.response.mutable_leases();
  for (const Inode& inode : call.transaction.inodes()) {
    const InodeId lease = LeaseCovering(inode.attr());
    if (!IsReported(call, inode) || std::ranges::count(granted, lease.value()) > 0) continue;
    // What has just lost its last name is seldom wanted again.
    const bool is_removed =
        inode.attr().nlink() == 0 && !inode.is_new() && inode.before().attr().nlink() > 0;
    if (call.tables.leases.Grant(call.client, lease, /*even_if_new=*/!is_removed)) {
      granted.Add(lease.value());
    }
  }
}

}  // namespace

bool MarkLeases(const Transaction& transaction, LeaseTable::Change& change) {
  absl::InlinedVector<InodeId, 8> leases;
  for (const Inode& inode : transaction.inodes()) {
    if (!inode.changed() || inode.is_new()) continue;
    leases.push_back(LeaseCovering(inode.before().attr()));
    leases.push_back(LeaseCovering(inode.attr()));
  }
  return leases.empty() || change.Mark(leases);
}

std::optional<proto::Response> Execute(const Tables& tables, Registration& client, Reach& reach,
                                       const Outbox& stream, const Request& request,
                                       LeaseTable::Change& change) {
  const uint64_t sequence = request.sequence();
  auto outcome = client.FindOutcome(tables.store.latest(), sequence);
  if (!outcome.ok()) return Failure(sequence, outcome.status());
  if (outcome->has_value()) return *std::move(outcome);

  Transaction transaction(tables.store);
  for (;;) {
    proto::Response response;
    response.set_sequence(sequence);
    Reservation reservation(tables.ledger);
    Call call{.tables = tables,
              .transaction = transaction,
              .reservation = reservation,
              .client = client.id(),
              .reach = reach,
              .who = request.credentials(),
              .want_leases = request.want_leases(),
              .now = tables.clock.WallNanos(),
              .response = response};
    absl::Status status = Authorize(call, request);
    if (status.ok()) status = Dispatch(call, request);
    if (transaction.Retry()) continue;
    if (status.ok()) status = CheckManifestsStay(transaction);
    if (!status.ok()) return Failure(sequence, status);
    if (!MarkLeases(transaction, change)) return std::nullopt;

    ReportInodes(call);
    if (transaction.has_writes() || call.takes_effect) {
      status = reservation.Make(transaction);
      if (status.ok()) status = client.Commit(transaction, stream, response);
    }
    if (!status.ok()) return Failure(sequence, status);
    change.End();

    if (call.subject != nullptr && call.give_extents) {
      AddFewExtents(transaction.view(), call.subject->record(), call.who, *response.mutable_node());
    }
    if (call.want_leases) GrantLeases(call);
    return response;
  }
}

bool NeedsSync(const Request& request) {
  return request.has_sync() || request.has_allocate() || request.commit().sync() ||
         request.has_publish_snapshot() || request.has_delete_snapshot() ||
         request.has_publish_tree() || request.has_set_quota();
}

proto::Response Failure(uint64_t sequence, const absl::Status& error) {
  proto::Response response;
  response.set_sequence(sequence);
  ToProto(error, response.mutable_error());
  return response;
}

}  // namespace millrace::metad
