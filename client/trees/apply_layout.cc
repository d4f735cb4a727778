// Giving a whole tree one layout, and having what it already stores converted.

#include <sys/stat.h>

#include <algorithm>
#include <deque>

#include "absl/container/flat_hash_set.h"
#include "client/bulk/recompress.h"
#include "client/snapshots/inode_numbers.h"
#include "client/trees/operations.h"
#include "client/trees/tree_source.h"
#include "common/error.h"
#include "common/stripes.h"
#include "common/text.h"

namespace millrace::client {
namespace {

constexpr size_t kLayoutCallsInFlight = 256;
constexpr int kBlobsPerApply = 4096;

// Sets the layout of each entry of a scan that has another.
class LayoutSetter {
 public:
  LayoutSetter(Session& session, Context& context, const proto::Layout& layout)
      : session_(session), context_(context), layout_(layout) {}

  absl::Status Add(const proto::TreeEntry& entry) {
    const proto::Attr& attr = entry.attr();
    if (entry.continuation() || (!S_ISREG(attr.mode()) && !S_ISDIR(attr.mode()))) {
      return absl::OkStatus();
    }
    if (attr.has_layout() ? SameLayout(attr.layout(), layout_)
                          : right_.contains(entry.directory())) {
      if (S_ISDIR(attr.mode())) right_.insert(attr.inode());
      return absl::OkStatus();
    }
    proto::Request request = context_.NewRequest();
    request.set_want_leases(false);
    request.mutable_set_attr()->set_inode(attr.inode());
    *request.mutable_set_attr()->mutable_layout() = layout_;
    calls_.emplace_back(session_.Start(std::move(request)), entry.name());
    return AwaitAllBut(kLayoutCallsInFlight);
  }

  absl::Status AwaitAllBut(size_t count) {
    for (; calls_.size() > count; calls_.pop_front()) {
      const auto& [call, name] = calls_.front();
      const absl::Status status = session_.Await(call, context_.patience).status();
      const bool was_deleted = ErrnoOf(status) == ESTALE;
      if (!status.ok() && !was_deleted)
        return name.empty() ? status : WithContext(status, Quote(name));
      context_.patience.NoteProgress();
    }
    return absl::OkStatus();
  }

 private:
  Session& session_;
  Context& context_;
  const proto::Layout& layout_;
  absl::flat_hash_set<uint64_t> right_;  // Directories that had the layout in the view.
  std::deque<std::pair<Session::CallPtr, std::string>> calls_;
};

absl::Status SetLayouts(Metadata& metadata, Context& context, InodeId root,
                        const proto::Layout& layout, const OnProgress& progress) {
  ASSIGN_OR_RETURN(const auto view, ViewSource::Open(metadata, context, root));
  LayoutSetter setter(metadata.session(), context, layout);
  uint64_t files = 0;
  uint64_t bytes = 0;
  const auto add_page = [&](const proto::TreePage& page) {
    for (const proto::TreeEntry& entry : page.entries()) {
      RETURN_IF_ERROR(setter.Add(entry));
      if (entry.continuation() || !S_ISREG(entry.attr().mode())) continue;
      ++files;
      bytes += entry.attr().size();
    }
    if (progress) progress(files, bytes);
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(view->ForEachPage(context, add_page));
  return setter.AwaitAllBut(0);
}

absl::Status Recompress(const DataPath& path, Context& context, InodeId root, proto::Codec codec) {
  ASSIGN_OR_RETURN(const auto view, ViewSource::Open(path.metadata, context, root));
  Recompressor recompressor(path, context, codec);
  RETURN_IF_ERROR(view->ForEachPage(
      context, [&](const proto::TreePage& page) { return recompressor.Add(page); }));
  return recompressor.Flush();
}

absl::Status OrderConversions(Metadata& metadata, Context& context, InodeId root) {
  ASSIGN_OR_RETURN(const auto view, ViewSource::Open(metadata, context, root));
  return view->ForEachPage(context, [&](const proto::TreePage& page) {
    for (int start = 0; start < page.blobs_size(); start += kBlobsPerApply) {
      proto::Request request = context.NewRequest();
      proto::ApplyLayouts& call = *request.mutable_apply_layouts();
      call.set_view(view->id());
      const int end = std::min(start + kBlobsPerApply, page.blobs_size());
      for (int i = start; i < end; ++i) call.add_blobs(page.blobs(i).id());
      RETURN_IF_ERROR(metadata.Ask(context, std::move(request)).status());
    }
    return absl::OkStatus();
  });
}

}  // namespace

absl::Status ApplyLayout(FileSystem& files, Context& context, InodeId root,
                         const proto::Layout& layout, const OnProgress& progress) {
  if (!IsLive(root)) return SnapshotsAreReadOnly();
  Metadata& metadata = files.data_path().metadata;
  RETURN_IF_ERROR(files.FlushAll(context));
  // Files may share a blob, so all have the layout before metad looks at any.
  const absl::Status set = SetLayouts(metadata, context, root, layout, progress);
  metadata.session().Settle();
  RETURN_IF_ERROR(set);
  RETURN_IF_ERROR(Recompress(files.data_path(), context, root, layout.codec()));
  return OrderConversions(metadata, context, root);
}

}  // namespace millrace::client
