// One target's chunks.
//
// Reads run on their callers' threads, straight against the index and the drive. Everything that
// changes the store runs on one thread, which owns the ledger. It takes all the writes that have
// gathered while it was busy, and makes them durable with one append, one flush of the container
// and then one of the index. So concurrent writes share their flushes, and cannot race with each
// other or with a delete.
//
// A delete is recorded on that thread. Its caller then waits for readers and punches, and the
// thread drops the record. Blocks are never reused, so a location names the same bytes for as long
// as the store is open.
#pragma once

#include <condition_variable>
#include <cstddef>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "stored/complaints.h"
#include "stored/drive/drive.h"
#include "stored/store/index.h"
#include "stored/store/ledger.h"
#include "stored/store/readers.h"
#include "stored/store/records.h"
#include "stored/store/space.h"

namespace millrace::stored {

// Thread-safe.
class Store {
 public:
  struct RecentWrites {
    std::map<BlobId, Holding> holdings;
    bool complete = true;  // False if there were too many to remember.
  };

  // Recovers from however the last run ended. The references must outlive the store.
  static absl::StatusOr<std::unique_ptr<Store>> Open(const Ledger::Options& options, Drive& drive,
                                                     Index& index, Complaints& complaints);
  ~Store() { Stop(); }

  // Finishes the writes that were submitted. Nothing may be changed afterwards.
  void Stop();

  // To read: take a pin, find the chunk in the index, and read its blocks from the drive.
  Readers& readers() { return readers_; }
  const Index& index() const { return index_; }
  Drive& drive() { return drive_; }

  // Room for chunks that are about to be fetched, or ENOSPC. Chunks that are all here need none.
  absl::StatusOr<Space::Claim> ClaimRoom(std::span<const NewChunk> chunks);

  // `done` runs on the store's thread, once data and index are durable. A chunk that is here
  // already with the same bytes takes the higher generation; with other bytes it gives EEXIST.
  void Submit(Write write);

  // On success the chunks are durably gone, and Reclaim will free their blocks.
  absl::Status Delete(std::span<const DeleteOrder> orders);

  // Punches the recorded holes. What fails is tried again by the next call.
  absl::Status Reclaim();

  // The blobs from `first` on, in order: at most `limit`, and none only at the end.
  absl::StatusOr<std::vector<Holding>> Holdings(BlobId first, size_t limit) const;

  // What has been written since the last call.
  RecentWrites TakeRecentWrites();

  Membership membership();
  absl::Status Save(const Membership& membership);

  Space::Usage usage() const { return space_.usage(); }

 private:
  Store(const Ledger::Options& options, Drive& drive, std::unique_ptr<IoQueue> queue, Index& index,
        Complaints& complaints);

  void Work();
  std::vector<Write> TakeGroup();
  void Finish(std::vector<Write> group);
  absl::Status RunOnLedger(absl::FunctionRef<absl::Status()> change);
  absl::Status Punch(std::span<const Location> holes);

  Drive& drive_;
  Index& index_;
  Complaints& complaints_;
  Space space_;
  Readers readers_;
  Ledger ledger_;  // Used only by thread_.

  std::mutex reclaim_mutex_;  // Held throughout Reclaim.

  std::mutex mutex_;
  std::condition_variable wake_;
  bool stopping_ = false;     // Guarded by mutex_.
  std::deque<Write> writes_;  // Guarded by mutex_. Bounded by the buffers that they hold.
  std::vector<absl::AnyInvocable<void() &&>> tasks_;  // Guarded by mutex_. Their callers wait.
  RecentWrites recent_;                               // Guarded by mutex_.

  std::thread thread_;
};

}  // namespace millrace::stored
