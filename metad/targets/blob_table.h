// The life of a blob in metad.
//
//   allocation: an id and a placement, handed to one client. Targets may hold any of its chunks.
//   record:     committed, and referred to by at least one holder.
//   released:   neither. Orders to delete its chunks are queued, and it never comes back.
//
// Each step is one batch under the blob lock. A sweep takes that lock too, so it sees every blob in
// exactly one of the states. A holder is a file or a snapshot. It gains a reference only with the
// blob's commit, or by copying one from a locked file, a snapshot or an open view.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "metad/targets/census.h"
#include "metad/targets/deferred_releases.h"
#include "metad/targets/delete_queue.h"
#include "metad/targets/move_table.h"
#include "metad/targets/sparse_packs.h"
#include "metad/targets/target_table.h"

namespace millrace::metad {

// How many bytes more of a blob a file uses.
struct BlobUse {
  BlobId blob;
  InodeId file;
  int64_t change = 0;
  bool file_is_new = false;
};

// Thread-safe: its state is guarded by the blob lock. A transaction may make one of the changes.
class BlobTable {
 public:
  static constexpr size_t kMaxAllocationsPerClient = 8192;

  BlobTable(Store& store, TargetTable& targets, const Clock& clock)
      : store_(store),
        targets_(targets),
        orders_(store),
        census_(store),
        packs_(clock),
        moves_(store, orders_, census_, packs_),
        deferred_(store) {}

  absl::Status Load();

  // Gives the placements their ids, and drops those for which the client has no allowance left.
  absl::Status Allocate(Transaction& transaction, ClientId client,
                        std::vector<proto::BlobRecord>& blobs);

  void Abandon(Transaction& transaction, ClientId client, const proto::Abandon& request);
  void AbandonAll(Transaction& transaction, ClientId client);

  // Changes how many bytes of each blob `holder` uses. `fresh` are allocations of `client` that
  // become records, or are released if the holder does not use them.
  absl::Status ChangeUse(Transaction& transaction, InodeId holder,
                         const std::map<BlobId, int64_t>& changes, ClientId client = {},
                         std::span<const proto::NewBlob* const> fresh = {});

  // The same for many files, with one use at most for each pair. The fresh blobs are `packs`.
  absl::Status ChangeUses(Transaction& transaction, std::vector<BlobUse> uses, ClientId client,
                          std::span<const proto::NewBlob* const> fresh, bool packs);

  // Gives the snapshot references to blobs that it has none to, or takes away some that it has.
  enum class Holding : uint8_t { kBegins, kEnds };
  absl::Status ChangeHolds(Transaction& transaction, uint64_t snapshot,
                           std::span<const uint64_t> blobs, Holding holding);

  // No blob that has a reference now is released while the result lives.
  std::unique_ptr<DeferredReleases::Pin> PinAll(Transaction& transaction);

  // Releases some blobs that only pins had kept, and returns whether there may be more.
  absl::StatusOr<bool> ReleaseDeferred();
  bool HasDeferredReleases(Transaction& transaction) const { return deferred_.HasAny(transaction); }

  // The target's queued orders, after dropping those that are `done`.
  absl::StatusOr<DeleteOrders> ExchangeOrders(TargetId target, const DeleteOrders& done);

  // Orders for what the target holds and nothing covers. Neither these nor the queued ones touch a
  // blob that cannot be read, whose stale chunks may be its last. They may not be durable yet.
  absl::StatusOr<DeleteOrders> FindOrphans(const proto::Sweep& sweep);

  absl::StatusOr<BlobCounts> Count(const Absences& absences);
  // Whether a blob may yet be committed or moved onto the target.
  bool IsPromised(Transaction& transaction, TargetId target) const;
  // Replaces the record of a blob whose chunks have been found elsewhere. Outside a restore it
  // gives false and does nothing, unless the blob is lost for good.
  absl::StatusOr<bool> Relocate(const proto::BlobRecord& found);

  // offloaded_blobs.cc. Each takes the blob as it is under the blob lock.
  //
  // Its bytes are at `place`, so its move ends and its chunks are to go.
  absl::Status Offload(Transaction& transaction, proto::StoredBlob blob,
                       const proto::TierPlace& place);
  // Changes how an offloaded blob is to be stored when it is recalled.
  absl::Status SetHome(Transaction& transaction, proto::StoredBlob blob,
                       const proto::Layout& layout);
  // Calls off its move, and forgets its conversion, which for an offloaded blob is its recall.
  absl::Status KeepInPlace(Transaction& transaction, BlobId blob);

  DeleteQueue& orders() { return orders_; }
  Census& census() { return census_; }
  MoveTable& moves() { return moves_; }
  SparsePacks& packs() { return packs_; }

 private:
  const proto::AllocationRecord* FindAllocation(ClientId client, BlobId id) const;
  void EndAllocation(Transaction& transaction, ClientId client, BlobId id);
  // Ends the allocation, and gives the record that it becomes. None unless it `is_used`.
  absl::StatusOr<std::optional<proto::StoredBlob>> CommitBlob(Transaction& transaction,
                                                              ClientId client,
                                                              const proto::NewBlob& blob,
                                                              bool is_used);
  // Stores a blob whose references have changed. True if that released it instead.
  bool Settle(Transaction& transaction, proto::StoredBlob& blob, bool was_sparse);
  void Release(Transaction& transaction, const proto::StoredBlob& blob);
  void SetTotals(Transaction& transaction, uint64_t last_id, uint64_t blobs);
  // What the target may keep of the blob, if it holds more than that.
  absl::StatusOr<std::optional<proto::Share>> FindSurplus(Transaction& transaction, uint32_t target,
                                                          const proto::Sweep::Holding& holding,
                                                          const TargetSet& down) const;

  Store& store_;
  TargetTable& targets_;
  DeleteQueue orders_;
  Census census_;
  SparsePacks packs_;
  MoveTable moves_;
  DeferredReleases deferred_;
  proto::BlobTotals totals_;
  absl::flat_hash_map<BlobId, proto::AllocationRecord> allocations_;
  absl::flat_hash_map<ClientId, absl::flat_hash_set<BlobId>> allocated_to_;
};

}  // namespace millrace::metad
