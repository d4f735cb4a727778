// A tree as it was at one instant, which a client scans in pages.
//
// A view is a snapshot of the database together with a pin on the blobs, both taken under the blob
// lock. It lives in memory only. A call that is using one shares it, so closing a view takes effect
// when the last such call has committed.
#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "metad/trees/snapshot_table.h"
#include "metad/trees/tree_scan.h"

namespace millrace::metad {

// Thread-safe.
class TreeView {
 public:
  struct Options {
    uint64_t id = 0;
    InodeId top;
    proto::Credentials who;
    int64_t time = 0;
    std::optional<std::string> snapshot_name;
  };

  // It leaves the blob lock with the transaction.
  TreeView(Options options, Transaction& transaction, Store& store, BlobTable& blobs,
           SnapshotTable& snapshots);
  TreeView(const TreeView&) = delete;
  TreeView& operator=(const TreeView&) = delete;
  ~TreeView();

  const Options& options() const { return options_; }
  const View& view() const { return *view_; }

  // Gives the top. Call it once, before the view is shared.
  absl::Status Start(proto::TreePage& page);

  // Call it holding no lock: it commits the holds itself.
  absl::Status Scan(uint64_t number, proto::TreePage& page);

  bool IsScanned() const;

  // Whether a page has named the blob. A snapshot's view holds exactly those.
  bool HasGiven(BlobId blob) const;
  proto::Guards guards() const;  // Of what has been scanned, for a snapshot.

  // Whether the holds are to be dropped when the view ends.
  void SetUnlisted(bool unlisted) { unlisted_ = unlisted; }

 private:
  absl::Status NoteGiven(const proto::TreePage& page);

  const Options options_;
  Store& store_;
  SnapshotTable& snapshots_;
  const std::unique_ptr<DeferredReleases::Pin> pin_;
  const std::unique_ptr<View> view_;
  std::atomic<bool> unlisted_ = false;
  std::atomic<bool> scanned_ = false;

  std::mutex scan_mutex_;            // It comes before a transaction's locks.
  std::deque<ScanPosition> starts_;  // Guarded by scan_mutex_. Of the last few pages, and the next.
  uint64_t first_page_ = 0;          // Guarded by scan_mutex_. The number of starts_[0].

  mutable std::mutex given_mutex_;
  absl::flat_hash_map<uint64_t, uint64_t> given_;  // Guarded by given_mutex_. A bit for each blob.
  proto::Guards guards_;                           // Guarded by given_mutex_.
};

}  // namespace millrace::metad
