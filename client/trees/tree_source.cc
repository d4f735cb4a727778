#include "client/trees/tree_source.h"

#include <sys/stat.h>
#include <unistd.h>

#include "absl/memory/memory.h"
#include "common/error.h"
#include "common/permission.h"
#include "common/text.h"

namespace millrace::client {
namespace {

constexpr uint64_t kPageBytes = 256 * kKiB;
constexpr int kExtentsPerEntry = 256;

int PermissionsToCopy(const proto::Attr& attr) {
  if (S_ISDIR(attr.mode())) return attr.size() == 0 ? R_OK : R_OK | X_OK;
  return S_ISREG(attr.mode()) ? R_OK : 0;
}

// Adds them to the page's last entry, and to continuations of it.
void AddExtents(const ExtentMap& map, proto::TreePage& page) {
  proto::TreeEntry* entry = &*page.mutable_entries()->rbegin();
  const uint64_t inode = entry->attr().inode();
  entry->mutable_attr()->set_extent_count(map.extents.size());
  for (const Extent& extent : map.extents) {
    if (entry->extents_size() == kExtentsPerEntry) {
      entry = page.add_entries();
      entry->set_continuation(true);
      entry->mutable_attr()->set_inode(inode);
    }
    proto::Extent& wire = *entry->add_extents();
    wire.set_offset(extent.offset);
    wire.set_length(extent.length);
    if (extent.blob == nullptr) {
      wire.set_data(extent.data);
    } else {
      wire.set_blob(extent.blob->id.value());
      wire.set_blob_offset(extent.blob_offset);
      if (extent.grant) extent.grant.ToProto(wire.mutable_grant());
    }
  }
}

}  // namespace

absl::Status TreeSource::ForEachPage(
    Context& context, absl::FunctionRef<absl::Status(const proto::TreePage&)> visit) {
  while (true) {
    ASSIGN_OR_RETURN(const proto::TreePage page, Next(context));
    RETURN_IF_ERROR(visit(page));
    if (page.finished()) return absl::OkStatus();
  }
}

absl::StatusOr<std::unique_ptr<ViewSource>> ViewSource::Open(
    Metadata& metadata, Context& context, InodeId root,
    std::optional<std::string_view> snapshot_name) {
  proto::Request request = context.NewRequest();
  request.set_want_leases(false);
  request.mutable_open_view()->set_inode(root.value());
  if (snapshot_name) request.mutable_open_view()->set_snapshot_name(*snapshot_name);
  ASSIGN_OR_RETURN(Answer answer, metadata.Ask(context, std::move(request)));
  proto::TreePage& first = *answer.response.mutable_tree_page();
  if (first.entries().empty()) return Incomplete();
  first.set_finished(false);
  return absl::WrapUnique(
      new ViewSource(metadata.session(), context.who, answer.response.count(), std::move(first)));
}

// Start, since Tell may drop it, and an open view keeps space from being freed.
ViewSource::~ViewSource() {
  proto::Request request = NewRequest();
  request.mutable_close_view()->set_view(id_);
  session_.Start(std::move(request));
}

proto::Request ViewSource::NewRequest() const {
  proto::Request request;
  *request.mutable_credentials() = who_;
  return request;
}

absl::StatusOr<proto::TreePage> ViewSource::Next(Context& context) {
  proto::TreePage page;
  if (root_) {
    page = *std::exchange(root_, std::nullopt);
  } else {
    ASSIGN_OR_RETURN(Answer answer, session_.Await(scan_, context.patience));
    page = std::move(*answer.response.mutable_tree_page());
  }
  context.patience.NoteProgress();
  if (!page.finished()) {
    proto::Request request = NewRequest();
    request.mutable_scan_view()->set_view(id_);
    request.mutable_scan_view()->set_page(next_page_++);
    scan_ = session_.Start(std::move(request));
  }
  return page;
}

absl::StatusOr<proto::TreePage> SnapshotSource::Next(Context& context) {
  proto::TreePage page;
  for (uint64_t bytes = 0; bytes < kPageBytes && !pending_.empty();) {
    const Pending next = pending_.front();
    if (++pending_.front().children.begin == next.children.end) pending_.pop_front();
    ASSIGN_OR_RETURN(const uint64_t added, Add(context, next.directory, next.children.begin, page));
    bytes += added;
  }
  page.set_finished(pending_.empty());
  return page;
}

absl::StatusOr<uint64_t> SnapshotSource::Add(const Context& context, uint64_t directory,
                                             uint32_t number, proto::TreePage& page) {
  ASSIGN_OR_RETURN(Manifest::Entry found, tree_->manifest().Get(number));
  if (!MayAccess(found.attr, context.who, PermissionsToCopy(found.attr))) {
    ASSIGN_OR_RETURN(const std::string path, tree_->manifest().PathOf(number));
    return WithContext(Error(EACCES), Quote(path));
  }
  ASSIGN_OR_RETURN(const ExtentMapPtr map, tree_->Extents(found));
  proto::TreeEntry& entry = *page.add_entries();
  entry.set_directory(directory);
  entry.set_name(found.name);
  *entry.mutable_attr() = std::move(found.attr);
  entry.mutable_attr()->set_inode(tree_->InodeOf(found.identity).value());
  for (const auto& [name, value] : found.xattrs) {
    if (name.starts_with("trusted.") && context.who.uid() != 0) continue;
    proto::Xattr& xattr = *entry.add_xattrs();
    xattr.set_name(name);
    xattr.set_value(value);
  }
  if (found.children.begin != found.children.end) {
    pending_.push_back({.directory = entry.attr().inode(), .children = found.children});
  }
  const uint64_t bytes = entry.ByteSizeLong() + map->MemoryUsed();
  AddExtents(*map, page);
  return bytes;
}

}  // namespace millrace::client
