#include "client/bulk/repacker.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/bulk/pack.h"
#include "client/files/range_read.h"
#include "common/error.h"
#include "common/limits.h"
#include "common/warning.h"

namespace millrace::client {
namespace {

// Deletions come in runs, and a short-lived client should not take work that it will not finish.
constexpr std::chrono::seconds kDelay(2);
constexpr std::chrono::seconds kDelayAfterFailure(60);
constexpr int kMaxForeignPacks = 64;
constexpr uint64_t kPackBytes = 16 * kMiB;
constexpr size_t kPackExtents = 1024;

using Blobs = absl::flat_hash_map<uint64_t, const proto::BlobRecord*>;

// Files of one layout, which go into one new pack.
struct Group {
  std::vector<const proto::TreeEntry*> files;
  std::vector<FileRange> ranges;  // One for each of their extents.
  uint64_t bytes = 0;
};

absl::Status Join(const proto::TreeEntry& file, const Blobs& blobs, Group& group) {
  for (const proto::Extent& extent : file.extents()) {
    proto::ExtentList list;
    *list.add_extents() = extent;
    if (const auto blob = blobs.find(extent.blob()); blob != blobs.end()) {
      *list.add_blobs() = *blob->second;
    }
    ASSIGN_OR_RETURN(ExtentMapPtr map, ExtentMap::FromProto(list));
    group.ranges.push_back({std::move(map), extent.offset(), extent.length()});
    group.bytes += extent.length();
  }
  group.files.push_back(&file);
  return absl::OkStatus();
}

// What cannot be read stays where it is. If it has been deleted meanwhile, nothing is amiss.
absl::Status Rewrite(const DataPath& path, Context& context, const Group& group, Rewriting when,
                     absl::Status& unread) {
  if (group.files.empty()) return absl::OkStatus();
  context.patience.NoteProgress();
  const RangeRead read(path.targets, group.ranges);
  RETURN_IF_ERROR(read.Await(context.patience));
  Pack pack(path, context, group.files.front()->attr().layout());
  proto::Request request = context.NewRequest();
  request.set_want_leases(false);
  proto::Repack& call = *request.mutable_repack();
  size_t index = 0;
  for (const proto::TreeEntry* const file : group.files) {
    proto::TreeEntry moved;
    moved.mutable_attr()->set_inode(file->attr().inode());
    moved.mutable_attr()->set_data_version(file->attr().data_version());
    for (const proto::Extent& extent : file->extents()) {
      uint64_t offset = extent.offset();
      Bytes bytes;
      const absl::Status got = read.Collect(index++, offset, offset + extent.length(), bytes);
      if (!got.ok()) {
        unread.Update(got);
        continue;
      }
      for (const std::span<const char> piece : bytes.pieces) {
        RETURN_IF_ERROR(pack.Add(moved, offset, piece));
        offset += piece.size();
      }
    }
    if (!moved.extents().empty()) *call.add_entries() = std::move(moved);
  }
  if (call.entries().empty()) return absl::OkStatus();
  RETURN_IF_ERROR(pack.Finish(*call.mutable_entries(), *call.mutable_blobs()));
  if (when == Rewriting::kIfItShrinks &&
      std::ranges::none_of(call.blobs(), &proto::NewBlob::has_segments)) {
    pack.Abandon();
    return absl::OkStatus();
  }
  return pack.Commit(std::move(request)).status();
}

}  // namespace

absl::Status RewriteFiles(const DataPath& path, Context& context, const proto::TreePage& page,
                          Rewriting when) {
  Blobs blobs;
  for (const proto::BlobRecord& record : page.blobs()) blobs[record.id()] = &record;
  absl::Status unread;
  Group group;
  for (const proto::TreeEntry& file : page.entries()) {
    if (group.bytes >= kPackBytes || group.ranges.size() >= kPackExtents ||
        (!group.files.empty() &&
         !SameLayout(file.attr().layout(), group.files.front()->attr().layout()))) {
      RETURN_IF_ERROR(Rewrite(path, context, std::exchange(group, {}), when, unread));
    }
    RETURN_IF_ERROR(Join(file, blobs, group));
  }
  RETURN_IF_ERROR(Rewrite(path, context, group, when, unread));
  return ErrnoOf(unread) == ENOENT ? absl::OkStatus() : unread;
}

absl::StatusOr<bool> RewriteSparsePacks(const DataPath& path, Context& context,
                                        absl::FunctionRef<bool()> stop) {
  for (int foreign = 0; !stop();) {
    context.patience.NoteProgress();
    proto::Request request = context.NewRequest();
    request.set_want_leases(false);
    request.mutable_find_sparse_packs();
    ASSIGN_OR_RETURN(const Answer answer, path.metadata.Ask(context, std::move(request)));
    const proto::TreePage& page = answer.response.tree_page();
    if (!page.entries().empty()) {
      RETURN_IF_ERROR(RewriteFiles(path, context, page, Rewriting::kAlways));
    } else if (page.finished() || ++foreign == kMaxForeignPacks) {
      return foreign == 0;
    }
  }
  return Error(EINTR, "interrupted");
}

void Repacker::Enable(const proto::Credentials& who) {
  const std::scoped_lock lock(mutex_);
  who_ = who;
  enabled_ = true;
}

void Repacker::Wake() {
  const std::scoped_lock lock(mutex_);
  if (!enabled_ || stopping_) return;
  has_work_ = true;
  if (!thread_.joinable()) thread_ = std::thread([this] { Run(); });
  changed_.notify_all();
}

void Repacker::Stop() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  if (thread_.joinable()) thread_.join();
}

void Repacker::Run() {
  const auto stopping = [this] { return Stopping(); };
  std::unique_lock lock(mutex_);
  for (std::chrono::seconds delay = kDelay;;) {
    changed_.wait(lock, [&] { return has_work_ || stopping_; });
    if (changed_.wait_for(lock, delay, [&] { return stopping_; })) return;
    has_work_ = false;
    Context context{.who = who_, .patience = Patience(path_.timeout, stopping, {})};
    lock.unlock();
    const absl::StatusOr<bool> rewrote_all = RewriteSparsePacks(path_, context, stopping);
    const absl::Status& status = rewrote_all.status();
    if (ErrnoOf(status) == EROFS) return;  // The token is read-only.
    if (!status.ok() && ErrnoOf(status) != EINTR) {
      Warn(absl::StrCat("cannot rewrite a mostly dead pack: ", status.message()));
    }
    delay = rewrote_all.value_or(false) ? kDelay : kDelayAfterFailure;
    lock.lock();
  }
}

bool Repacker::Stopping() {
  const std::scoped_lock lock(mutex_);
  return stopping_;
}

}  // namespace millrace::client
