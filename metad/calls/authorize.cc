#include "metad/calls/authorize.h"

namespace millrace::metad {
namespace {

// What is not named here counts as a change.
bool OnlyReads(const proto::Request& request) {
  switch (request.call_case()) {
    case proto::Request::kLookup:
    case proto::Request::kList:
    case proto::Request::kPathOf:
    case proto::Request::kGetAttr:
    case proto::Request::kGetXattr:
    case proto::Request::kListXattrs:
    case proto::Request::kGetExtents:
    case proto::Request::kSync:
    case proto::Request::kReportBadChunk:
    case proto::Request::kGetSpace:
    case proto::Request::kGetQuota:
    case proto::Request::kLock:
    case proto::Request::kScanView:
    case proto::Request::kCloseView:
    case proto::Request::kListSnapshots:
    case proto::Request::kGetBlobs:
      return true;
    case proto::Request::kOpenView:
      return !request.open_view().has_snapshot_name();
    default:
      return false;
  }
}

// The inodes stay locked, so none can leave the client's reach before the call is done with it.
absl::Status CheckReach(Call& call, std::initializer_list<uint64_t> inodes) {
  for (const uint64_t id : inodes) {
    ASSIGN_OR_RETURN(const Inode* const inode, call.transaction.Read(InodeId(id)));
    RETURN_IF_ERROR(call.reach.Check(inode->record()));
  }
  return absl::OkStatus();
}

absl::Status CheckWay(Call& call, uint64_t id, std::optional<std::string_view> name = {}) {
  ASSIGN_OR_RETURN(const Inode* const inode, call.transaction.Read(InodeId(id)));
  return call.reach.CheckOnTheWay(inode->record(), name);
}

absl::Status CheckLink(Call& call, const proto::Link& link) {
  ASSIGN_OR_RETURN(const Inode* const inode, call.transaction.Read(InodeId(link.inode())));
  RETURN_IF_ERROR(call.reach.CheckByPath(inode->record()));
  return CheckReach(call, {link.directory()});
}

// A listing must lock nothing for longer than a moment.
absl::Status CheckListed(const Call& call, uint64_t directory) {
  Transaction moment(call.tables.store);
  ASSIGN_OR_RETURN(const Inode* const inode, moment.Read(InodeId(directory)));
  return call.reach.Check(inode->record());
}

// It has no default, so that the compiler asks what a new call names.
absl::Status CheckNamedInodes(Call& call, const proto::Request& r) {
  using Request = proto::Request;
  // clang-format off
  switch (r.call_case()) {
    case Request::kLookup:          return CheckWay(call, r.lookup().directory(), r.lookup().name());
    case Request::kGetAttr:         return CheckWay(call, r.get_attr().inode());
    case Request::kPathOf:          return CheckWay(call, r.path_of().directory());
    case Request::kList:            return CheckListed(call, r.list().directory());
    case Request::kCreate:          return CheckReach(call, {r.create().directory()});
    case Request::kLink:            return CheckLink(call, r.link());
    case Request::kRemove:          return CheckReach(call, {r.remove().directory()});
    case Request::kRename:          return CheckReach(call, {r.rename().from_directory(), r.rename().to_directory()});
    case Request::kSetAttr:         return CheckReach(call, {r.set_attr().inode()});
    case Request::kSetXattr:        return CheckReach(call, {r.set_xattr().inode()});
    case Request::kGetXattr:        return CheckReach(call, {r.get_xattr().inode()});
    case Request::kListXattrs:      return CheckReach(call, {r.list_xattrs().inode()});
    case Request::kGetExtents:      return CheckReach(call, {r.get_extents().inode()});
    case Request::kCommit:          return CheckReach(call, {r.commit().inode()});
    case Request::kFallocate:       return CheckReach(call, {r.fallocate().inode()});
    case Request::kCopyRange:       return CheckReach(call, {r.copy_range().from_inode(), r.copy_range().to_inode()});
    case Request::kLock:            return CheckReach(call, {r.lock().inode()});
    case Request::kOpenView:        return CheckReach(call, {r.open_view().inode()});
    case Request::kListSnapshots:   return CheckReach(call, {r.list_snapshots().directory()});
    case Request::kDeleteSnapshot:  return CheckReach(call, {r.delete_snapshot().directory()});
    case Request::kPublishSnapshot: return CheckReach(call, {r.publish_snapshot().snapshot().manifest()});
    case Request::kPublishTree:     return CheckReach(call, {r.publish_tree().tree(), r.publish_tree().directory()});
    case Request::kGetQuota:        return CheckReach(call, {r.get_quota().directory()});
    case Request::kSetQuota:        return CheckReach(call, {r.set_quota().directory()});
    case Request::kGetSpace:        return r.get_space().directory() == 0 ? absl::OkStatus() : CheckWay(call, r.get_space().directory());
    case Request::kImportEntries:
    case Request::kRepack:
    case Request::kFindSparsePacks:
    case Request::kScanView:  // These three name a view, which is the client's own.
    case Request::kCloseView:
    case Request::kApplyLayouts:
    case Request::kAllocate:
    case Request::kAbandon:
    case Request::kSync:
    case Request::kReportBadChunk:
    case Request::kGetBlobs:
    case Request::CALL_NOT_SET:     break;
  }
  // clang-format on
  return absl::OkStatus();
}

// The frames that hold the extent.
Grant FramesOf(const proto::Extent& extent) {
  if (!extent.has_segments()) return Grant::Around(extent.blob_offset(), extent.length());
  uint64_t length = 0;
  for (const uint32_t stored : extent.segments().stored_lengths()) length += stored;
  return Grant::Around(extent.segments().stored_begin(), length);
}

void GrantEach(const Signer& signer, google::protobuf::RepeatedPtrField<proto::Extent>& extents) {
  for (proto::Extent& extent : extents) {
    if (extent.blob() == 0) continue;
    signer.SignRead(BlobId(extent.blob()), FramesOf(extent)).ToProto(extent.mutable_grant());
  }
}

void GrantNode(const Signer& signer, proto::Node& node) {
  if (node.has_extents()) GrantEach(signer, *node.mutable_extents()->mutable_extents());
}

}  // namespace

absl::Status Authorize(Call& call, const proto::Request& request) {
  if (call.reach.bearer().read_only && !OnlyReads(request)) return TokenIsReadOnly();
  return call.reach.is_total() ? absl::OkStatus() : CheckNamedInodes(call, request);
}

void AddGrants(const Signer& signer, proto::Response& response) {
  if (response.has_node()) GrantNode(signer, *response.mutable_node());
  if (response.has_listing()) {
    for (proto::Listing::Entry& entry : *response.mutable_listing()->mutable_entries()) {
      if (entry.has_node()) GrantNode(signer, *entry.mutable_node());
    }
  }
  if (response.has_tree_page()) {
    for (proto::TreeEntry& entry : *response.mutable_tree_page()->mutable_entries()) {
      GrantEach(signer, *entry.mutable_extents());
    }
  }
  for (proto::BlobRecord& blob : *response.mutable_allocated()) {
    blob.set_write_grant(signer.SignWrite(BlobId(blob.id()), blob.generation()));
  }
}

}  // namespace millrace::metad
