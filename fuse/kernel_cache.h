// Keeps the kernel's caches as true as the client's own.
//
// Attributes are handed over for what is left of their lease, and are invalidated when they leave
// the client's cache, before metad hears that they have.
//
// Names cannot be invalidated one by one: that takes the directory's lock, which a call may hold
// while it waits for another client to answer a recall. So the kernel keeps a name only briefly,
// which is enough for the directories that every path runs through, and a recall is answered once
// the names have lapsed. In a directory that has changed lately it keeps none.
//
// With the epoch notification (Linux 6.16), which drops all names and takes no lock, they can last
// as long as their lease. It is not the default, because the kernel then treats every name as
// removed: it detaches what is mounted on a directory, and getcwd can fail.
//
// Pages are checked against the file's data_version when it is opened, locked or read, and once a
// second for the sake of mappings.
//
// Nothing inside a snapshot ever changes, so the kernel keeps it for as long as it likes. A
// ".snapshots" and its names come and go with the lease of its directory.
#pragma once

#include <fuse3/fuse_lowlevel.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <shared_mutex>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "client/metadata/cache.h"
#include "client/snapshots/catalog.h"
#include "fuse/node_ids.h"

namespace millrace::fuse {

// Thread-safe.
class KernelCache {
 public:
  explicit KernelCache(const NodeIds& ids) : ids_(ids) {}

  // Tells nothing to the kernel outside Attach and Detach.
  void Attach(fuse_session* session, client::Cache& cache, const client::Catalog& snapshots);
  void Detach();
  void UseEpoch() { use_epoch_ = true; }

  // --- What goes into replies. Time-outs are in seconds. ---

  // The kernel gains a reference to an inode, or gives some up.
  // `hold` is kept until the last one goes.
  void Reference(InodeId inode, std::shared_ptr<void> hold);
  void Forget(InodeId inode, uint64_t count);

  double AttrTimeout(const proto::Attr& attr);
  // For a file that is created and opened, whose attributes the kernel needs at once. Until it has
  // taken in the reply they cannot be invalidated, so they are kept briefly, as names are.
  double NewFileTimeout(const proto::Attr& attr);
  // The kernel dates the names of a listing when it takes them in, so no epoch can overrule them.
  double NameTimeout(InodeId directory, std::string_view name, InodeId inode, bool listed = false);

  // The kernel moves a name, with its time-out, to wherever it is renamed. This may wait.
  void NoteRename(InodeId from, InodeId to);

  // --- Pages ---

  void NoteOpen(const proto::Attr& attr);
  void NoteRelease(InodeId inode);
  // Drops the file's pages if they are older than `attr`. The caller must hold no lock.
  void Revalidate(const proto::Attr& attr);
  // The same, while the kernel waits for `attr` on behalf of a read. If this gives a time,
  // the reply must have it as its mtime, and no time-out.
  std::optional<timespec> RevalidateForRead(const proto::Attr& attr);
  // The open files that neither has been called for since last time.
  std::vector<InodeId> TakeUncheckedFiles();

  void InvalidateAttributes(InodeId inode);
  // A ".snapshots" has the permissions of its directory.
  void NotePermissionsChanged(InodeId inode);

  // --- The client's observers ---

  void OnDropped(const client::Cache::Dropped& dropped);
  absl::Time NamesLapse(InodeId directory);  // Of any directory, for 0.
  void OnWritten(InodeId inode, std::optional<uint64_t> data_version);

 private:
  struct Known {
    bool PagesOlderThan(const proto::Attr& attr) const {
      return was_opened && (!pages || *pages < attr.data_version());
    }

    bool ReadMustCheck(const proto::Attr& attr) const {
      return PagesOlderThan(attr) && stirred < attr.data_version();
    }

    void NoteChecked(const proto::Attr& attr) {
      pages = std::max(pages.value_or(0), attr.data_version());
    }

    uint64_t references = 0;
    std::shared_ptr<void> hold;
    std::optional<uint64_t> pages;  // Their data_version, at least. Empty if they are wrong.

    // The data_version for which a read has had them dropped. The kernel ignores a reply that
    // another has overtaken, so this counts for reads only.
    std::optional<uint64_t> stirred;
    absl::Time names_lapse;  // When the kernel has surely let go of its brief names.
    absl::Time quiet_from;
    absl::Time attrs_lapse;  // Of a new file, until the kernel shows that it has the inode.
    InodeId created_in;
    uint32_t handles = 0;
    bool read_lately = false;
    bool was_opened = false;
    bool attrs_cached = false;
    bool needs_epoch = false;  // It has names that only an epoch ends.
    // An invalidation came before the kernel had taken in the reply that it was meant for.
    bool invalidation_missed = false;
  };

  // False if the kernel does not have the inode.
  bool Invalidate(InodeId inode, bool pages);
  void DropAllNames();

  const NodeIds& ids_;
  client::Cache* cache_ = nullptr;
  const client::Catalog* snapshots_ = nullptr;
  std::atomic<bool> use_epoch_ = false;

  std::shared_mutex session_mutex_;
  fuse_session* session_ = nullptr;  // Guarded by session_mutex_.

  std::mutex mutex_;  // Guards all below.
  absl::flat_hash_map<InodeId, Known> known_;
  absl::flat_hash_set<InodeId> open_files_;
  absl::Time names_lapse_;  // The latest of any directory.
};

}  // namespace millrace::fuse
