// The moves that are under way, and the blobs that wait to be converted.
//
// A move gives a blob a new placement, under a generation that the blob has never had. It is
// recorded before any chunk is written. It ends in one batch, which swaps the record or leaves it,
// and either way orders the chunks that have become surplus deleted. Those orders spare later
// generations, so they harm no later move, however late they are carried out.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>

#include "absl/status/status.h"
#include "common/ids.h"
#include "metad/store/store.h"
#include "metad/store/transaction.h"
#include "metad/targets/census.h"
#include "metad/targets/delete_queue.h"
#include "metad/targets/sparse_packs.h"
#include "proto/metad_store.pb.h"

namespace millrace::metad {

struct Move {
  proto::BlobRecord from;
  proto::MoveRecord record;
  std::map<uint32_t, uint64_t> incoming;  // The bytes that each destination is to take.
  uint64_t bytes = 0;                     // Their sum.

  static Move Of(proto::BlobRecord from, proto::MoveRecord record);
  bool Converts() const;
};

// Thread-safe: its state is guarded by the blob lock. A transaction may change each blob once.
class MoveTable {
 public:
  MoveTable(Store& store, DeleteQueue& orders, Census& census, SparsePacks& packs)
      : store_(store), orders_(orders), census_(census), packs_(packs) {}

  absl::Status Load();

  const std::map<BlobId, Move>& all(Transaction& transaction) const {
    transaction.LockBlobs();
    return moves_;
  }

  // The blob must have no move. This chooses the generation.
  void Begin(Transaction& transaction, proto::StoredBlob blob, Move move);
  absl::Status Swap(Transaction& transaction, const Move& move);
  void CallOff(Transaction& transaction, const Move& move);
  void CallOffAny(Transaction& transaction, BlobId blob);
  void End(Transaction& transaction, BlobId blob);  // Leaves what it has written to a sweep.

  // For a blob that is being released: calls off its move, and forgets its conversion.
  void NoteReleased(Transaction& transaction, BlobId blob);

  // Gives the blob another record, and stores it. Its chunks are the caller's concern.
  void Replace(Transaction& transaction, proto::StoredBlob& blob, proto::BlobRecord record);

  // If the record is that of an offloaded blob, its object is marked for a recount.
  void NoteLeft(Transaction& transaction, const proto::BlobRecord& record);
  uint64_t departures() const { return departures_; }  // How often that has happened.

  // Without a layout, the blob is no longer to be converted.
  absl::Status SetConversion(Transaction& transaction, BlobId blob, const proto::Layout* layout);
  uint64_t conversions() const { return conversions_; }
  uint64_t conversion_requests() const { return requests_; }  // It only grows.

 private:
  Store& store_;
  DeleteQueue& orders_;
  Census& census_;
  SparsePacks& packs_;
  std::map<BlobId, Move> moves_;
  std::atomic<uint64_t> conversions_ = 0;
  std::atomic<uint64_t> requests_ = 0;
  std::atomic<uint64_t> departures_ = 0;
};

}  // namespace millrace::metad
