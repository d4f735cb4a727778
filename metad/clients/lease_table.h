// Read leases and their recall.
//
// A change marks the leases that it touches, which recalls them from other clients and stops new
// grants to them. It may be written once those recalls are settled: answered, or run out. Until
// then it waits as a callback, holding no lock and no thread. The marks stay until it has been
// written, so whoever is granted a lease reads what came after every earlier change, and hears of
// every later one.
//
// Leases are not stored. After a restart, each client counts as owing the answer to a recall of
// everything.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <mutex>
#include <set>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/container/inlined_vector.h"
#include "common/clock.h"
#include "metad/clients/outbox.h"

namespace millrace::metad {

// Changes that may now go on. Run them holding no lock.
using Resumptions = std::vector<std::function<void()>>;

// Thread-safe.
class LeaseTable {
 public:
  static constexpr size_t kMaxLeasesPerClient = 1 << 17;

  // The marks of one call.
  class Change {
   public:
    Change(LeaseTable& table, ClientId client) : table_(table), client_(client) {}
    Change(const Change&) = delete;
    Change& operator=(const Change&) = delete;
    ~Change() { End(); }

    // Adds marks. Returns whether the change may be written now.
    bool Mark(std::span<const InodeId> leases);

    // Arranges for `resume` to be handed out when the recalls are settled. If they already are, it
    // returns false instead.
    bool Await(std::function<void()> resume);

    void End();

    bool has_marks() const { return !marked_.empty(); }

   private:
    LeaseTable& table_;
    ClientId client_;
    absl::InlinedVector<InodeId, 4> marked_;
  };

  LeaseTable(const Clock& clock, absl::Duration period) : clock_(clock), period_(period) {}
  ~LeaseTable();

  // The client may hold leases from before the restart, for `period` at most.
  void AddEarlierClient(ClientId client, absl::Duration period);

  // The client has dropped its cache, and is now reached through `outbox`. Counts as a renewal.
  Resumptions Attach(ClientId client, std::shared_ptr<Outbox> outbox);
  Resumptions Remove(ClientId client);

  // Call it before the renewal is added to the outbox.
  void Renew(ClientId client);

  bool MayStillCache(ClientId client) const;

  // Whether the client now holds the lease. Call it before reading what it covers, or with that
  // locked. Unless `even_if_new`, it is only a question.
  bool Grant(ClientId client, InodeId lease, bool even_if_new = true);

  void Return(ClientId client, std::span<const uint64_t> leases);
  Resumptions Answer(ClientId client, std::span<const uint64_t> recalls);

  // Recalls a lease that no longer covers anything. Nothing waits for the answers.
  void Retire(InodeId lease);

  // Settles the recalls whose time is up.
  Resumptions Expire();
  absl::Time NextExpiry() const;

 private:
  static constexpr InodeId kEverything{};

  struct Waiter {
    int unsettled = 0;
    std::function<void()> resume;
  };
  struct Recall {
    ClientId client;
    InodeId lease;
    absl::Time deadline;
    std::vector<std::shared_ptr<Waiter>> waiters;
  };
  struct Lease {
    absl::flat_hash_set<ClientId> holders;
    absl::InlinedVector<ClientId, 2> changers;
    std::vector<uint64_t> recalls;  // Not yet settled.
  };
  struct Holder {
    std::shared_ptr<Outbox> outbox;
    absl::Time trusts_until;
    absl::flat_hash_set<InodeId> leases;
    absl::flat_hash_set<uint64_t> recalls;
  };
  // How often a lease has been recalled lately. Leases share these, and the last one wins.
  struct Heat {
    InodeId lease;
    int recalls = 0;
    absl::Time last;
  };
  using Outboxes = std::vector<std::shared_ptr<Outbox>>;

  // All of these need mutex_.
  void RecallFromOthers(InodeId id, Lease& lease, ClientId spared, bool awaited,
                        Outboxes& to_flush);
  void AddRecall(uint64_t id, ClientId client, InodeId lease);
  std::vector<uint64_t> InTheWayOf(ClientId client, std::span<const InodeId> leases) const;
  void Settle(uint64_t recall, Resumptions& resumptions);
  Resumptions Forget(ClientId client);
  void DropHolder(InodeId lease, ClientId client);
  void EraseIfUnused(InodeId lease);
  Heat& HeatOf(InodeId lease) { return heat_[lease.value() % heat_.size()]; }

  const Clock& clock_;
  const absl::Duration period_;
  mutable std::mutex mutex_;
  absl::flat_hash_map<InodeId, Lease> leases_;           // Guarded by mutex_.
  absl::flat_hash_map<ClientId, Holder> holders_;        // Guarded by mutex_.
  absl::flat_hash_map<uint64_t, Recall> recalls_;        // Guarded by mutex_.
  std::set<std::pair<absl::Time, uint64_t>> deadlines_;  // Guarded by mutex_.
  uint64_t last_recall_ = 0;                             // Guarded by mutex_.
  std::array<Heat, 4093> heat_;                          // Guarded by mutex_.
};

}  // namespace millrace::metad
