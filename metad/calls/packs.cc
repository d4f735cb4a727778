// The calls with which clients rewrite packs that are mostly dead.

#include <map>
#include <vector>

#include "common/limits.h"
#include "metad/calls/blob_sources.h"
#include "metad/calls/privileges.h"
#include "metad/calls/write.h"
#include "metad/files/extent_map.h"
#include "metad/targets/segment_pages.h"
#include "metad/targets/stored_blob.h"

namespace millrace::metad {
namespace {

constexpr int kMaxPageFiles = 1024;
constexpr size_t kMaxPageExtents = 4096;
constexpr size_t kMaxExamined = 32768;  // Of holders and their extents.

// Adds the pack's files that the caller may rewrite, and returns whether it stopped short.
absl::StatusOr<bool> ListPack(const Call& call, const View& view, BlobId blob,
                              proto::TreePage& page) {
  size_t extents = 0;
  size_t examined = 0;
  const auto is_full = [&] {
    return page.entries_size() >= kMaxPageFiles || extents >= kMaxPageExtents ||
           examined >= kMaxExamined;
  };
  const std::string prefix = Key(Table::kReferences, blob);
  const auto add = [&](std::string_view key, std::string_view) -> absl::StatusOr<bool> {
    ++examined;
    proto::InodeRecord file;
    const absl::Status loaded = LoadInode(view, InodeId(KeyNumber(key, 1)), file);
    if (ErrnoOf(loaded) == ESTALE) return !is_full();
    RETURN_IF_ERROR(loaded);
    if (file.attr().nlink() == 0 || !ActsAsOwner(file.attr(), call.who) ||
        !call.reach.Check(file).ok() || !MayCompact(view, file, call.who).value_or(false)) {
      return !is_full();
    }
    call.tables.store.LiftVersions(*file.mutable_attr());
    proto::TreeEntry entry;
    RETURN_IF_ERROR(ScanExtents(view, file, 0, kMaxFileSize, [&](Extent& extent) {
      ++examined;
      if (extent.blob == blob) {
        ++extents;
        ToWire(std::move(extent), *entry.add_extents());
      }
      return !is_full();
    }));
    entry.set_allocated_attr(file.release_attr());
    entry.mutable_attr()->clear_access_acl();
    if (!entry.extents().empty()) *page.add_entries() = std::move(entry);
    return !is_full();
  };
  RETURN_IF_ERROR(view.Scan(prefix, KeyAfter(prefix), add));
  return is_full();
}

absl::Status CheckRewrite(const proto::TreeEntry& entry, const Inode& file, BlobSources& sources) {
  if (!S_ISREG(file.attr().mode()) || entry.attr().data_version() > file.attr().data_version()) {
    return Error(EINVAL, "a compaction is not of a file, or of a version that it never had");
  }
  for (const proto::Extent& extent : entry.extents()) {
    RETURN_IF_ERROR(sources.Check(extent));
    if (!FitsWithin(extent.offset(), extent.length(), kMaxFileSize)) return Error(EFBIG);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Perform(Call& call, const proto::FindSparsePacks& /*request*/) {
  SparsePacks& packs = call.tables.blobs.packs();
  proto::TreePage& page = *call.response.mutable_tree_page();
  page.set_finished(true);
  const BlobId id = packs.Lend(call.client);
  if (!id) return absl::OkStatus();
  const std::unique_ptr<View> view = call.tables.store.Snapshot();
  proto::StoredBlob blob;
  ASSIGN_OR_RETURN(const bool found, FindBlob(*view, id, blob));
  if (!found || !IsSparsePack(blob)) return absl::OkStatus();

  ASSIGN_OR_RETURN(const bool has_more, ListPack(call, *view, id, page));
  if (page.entries().empty()) {
    if (!IsPrivileged(call.who) || !call.reach.is_total()) packs.Return(id);
    page.set_finished(false);
    return absl::OkStatus();
  }
  SegmentFinder segments(*view);
  for (proto::TreeEntry& entry : *page.mutable_entries()) {
    for (proto::Extent& extent : *entry.mutable_extents()) {
      RETURN_IF_ERROR(segments.Attach(blob.record(), extent));
    }
  }
  if (has_more) packs.Continue(call.client, id);
  page.set_finished(!has_more);
  *page.add_blobs() = blob.record();
  return absl::OkStatus();
}

absl::Status Perform(Call& call, const proto::Repack& request) {
  RETURN_IF_ERROR(CheckBatchSize(request.entries(), request.blobs_size()));
  BlobSources sources(call);
  RETURN_IF_ERROR(sources.AddFresh(request.blobs()));
  std::map<InodeId, ExtentEditor> editors;
  for (const proto::TreeEntry& entry : request.entries()) {
    const absl::StatusOr<Inode*> read = call.transaction.Read(InodeId(entry.attr().inode()));
    if (ErrnoOf(read.status()) == ESTALE) continue;
    RETURN_IF_ERROR(read.status());
    Inode& file = **read;
    RETURN_IF_ERROR(call.reach.Check(file.record()));
    if (file.record().manifest_in() != 0) return ManifestIsReadOnly();
    if (!MayUseContents(file.attr(), call.who, W_OK)) return Error(EACCES);
    RETURN_IF_ERROR(CheckRewrite(entry, file, sources));
    ASSIGN_OR_RETURN(const bool may, MayCompact(call.transaction.view(), file.record(), call.who));
    if (!may) continue;
    // A power cut may have undone what was read before it.
    if (entry.attr().data_version() < call.tables.store.header().least_version()) continue;
    ExtentEditor& editor = editors.try_emplace(file.id(), call.transaction, file).first->second;
    for (const proto::Extent& extent : entry.extents()) {
      RETURN_IF_ERROR(editor.Rewrite(FromWire(extent, 0, entry.attr().data_version())));
    }
  }
  std::vector<BlobUse> uses;
  for (auto& [id, editor] : editors) {
    ASSIGN_OR_RETURN(const BlobUseChanges changes, editor.Finish());
    for (const auto& [blob, change] : changes) {
      uses.push_back({.blob = blob, .file = id, .change = change});
    }
  }
  return call.tables.blobs.ChangeUses(call.transaction, std::move(uses), call.client,
                                      std::span(request.blobs().data(), request.blobs().size()),
                                      /*packs=*/true);
}

}  // namespace millrace::metad
