// Makes batches durable: within a second of their writing, and at once for whoever waits. All who
// wait at the same time share one sync. With nothing written, its thread sleeps.
#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "metad/store/journal.h"

namespace millrace::metad {

// Thread-safe.
class Syncer {
 public:
  using Callback = std::function<void(const absl::Status&)>;

  explicit Syncer(Journal& journal);
  ~Syncer() { Stop(); }

  // Call after each batch.
  void NoteWrite();

  // Calls `done` when all that is visible now is durable, or a sync has failed. It runs on this
  // thread if there is nothing to wait for, so hold no lock.
  void WhenDurable(Callback done);

  // The same for whatever is about to leave this metad. Under a shared journal nobody may learn
  // what the next leader would not know, nor hear from one that has been deposed. Under a journal
  // of its own there is nothing to wait for.
  void WhenSafeToTell(Callback done);

  // Syncs on this thread.
  absl::Status SyncNow();

  uint64_t durable_position() const { return durable_position_; }

  // Syncs what is left and answers all who wait. Nobody may begin to wait afterwards.
  void Stop();

 private:
  void Run();

  Journal& journal_;
  std::mutex sync_mutex_;  // Held during a sync.
  std::atomic<uint64_t> durable_position_ = 0;
  std::atomic<bool> written_ = false;  // Since the last sync began.

  std::mutex mutex_;
  std::condition_variable wake_;
  std::vector<Callback> waiting_;  // Guarded by mutex_.
  bool stopping_ = false;          // Guarded by mutex_.
  std::thread thread_;
};

}  // namespace millrace::metad
