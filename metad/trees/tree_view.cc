#include "metad/trees/tree_view.h"

#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"
#include "metad/access/guards.h"

namespace millrace::metad {
namespace {

constexpr size_t kRepeatablePages = 16;
constexpr uint64_t kWordBits = 64;
constexpr size_t kMaxGivenWords = 1 << 22;

}  // namespace

TreeView::TreeView(Options options, Transaction& transaction, Store& store, BlobTable& blobs,
                   SnapshotTable& snapshots)
    : options_(std::move(options)),
      store_(store),
      snapshots_(snapshots),
      pin_(blobs.PinAll(transaction)),
      view_(store.Snapshot()) {}

TreeView::~TreeView() {
  if (unlisted_) snapshots_.Abandon(options_.id);
}

bool TreeView::IsScanned() const { return scanned_; }

bool TreeView::HasGiven(BlobId blob) const {
  const std::lock_guard lock(given_mutex_);
  const auto word = given_.find(blob.value() / kWordBits);
  return word != given_.end() && ((word->second >> (blob.value() % kWordBits)) & 1) != 0;
}

proto::Guards TreeView::guards() const {
  const std::lock_guard lock(given_mutex_);
  return guards_;
}

absl::Status TreeView::NoteGiven(const proto::TreePage& page) {
  if (options_.snapshot_name) {
    const std::lock_guard lock(given_mutex_);
    for (const proto::TreeEntry& entry : page.entries()) AddGuard(entry.attr(), guards_);
  }
  std::vector<uint64_t> fresh;
  for (const proto::BlobRecord& blob : page.blobs()) {
    if (!HasGiven(BlobId(blob.id()))) fresh.push_back(blob.id());
  }
  for (std::span<const uint64_t> rest = fresh; !rest.empty();) {
    const auto some = rest.first(std::min(rest.size(), SnapshotTable::kHoldsPerList));
    rest = rest.subspan(some.size());
    if (options_.snapshot_name) {
      Transaction transaction(store_);
      RETURN_IF_ERROR(snapshots_.Hold(transaction, options_.id, some));
      RETURN_IF_ERROR(transaction.Commit());
    }
    const std::lock_guard lock(given_mutex_);
    for (const uint64_t id : some) given_[id / kWordBits] |= uint64_t{1} << (id % kWordBits);
  }
  return absl::OkStatus();
}

absl::Status TreeView::Start(proto::TreePage& page) {
  RETURN_IF_ERROR(ScanTop(*view_, options_.who, options_.top, starts_.emplace_back(), page));
  RETURN_IF_ERROR(AddBlobs(*view_, page));
  scanned_ = starts_.back().finished();
  // A snapshot's top is a directory, so this commits nothing.
  return NoteGiven(page);
}

absl::Status TreeView::Scan(uint64_t number, proto::TreePage& page) {
  const std::lock_guard lock(scan_mutex_);
  const uint64_t next = first_page_ + starts_.size() - 1;
  if (number >= next && starts_.back().finished()) {
    page.set_finished(true);
    return absl::OkStatus();
  }
  if (number < first_page_ || number > next) {
    return Error(EINVAL, absl::StrCat("page ", number, " is out of turn: the next is ", next));
  }
  if (const std::lock_guard given(given_mutex_); given_.size() > kMaxGivenWords) {
    return Error(ENOMEM, "the tree has too many blobs for one view");
  }
  ScanPosition position = starts_[number - first_page_];
  RETURN_IF_ERROR(ScanPage(*view_, options_.who, position, page));
  RETURN_IF_ERROR(AddBlobs(*view_, page));
  if (number < next) return absl::OkStatus();

  RETURN_IF_ERROR(NoteGiven(page));
  scanned_ = position.finished();
  starts_.push_back(std::move(position));
  if (starts_.size() > kRepeatablePages + 1) {
    starts_.pop_front();
    ++first_page_;
  }
  return absl::OkStatus();
}

}  // namespace millrace::metad
