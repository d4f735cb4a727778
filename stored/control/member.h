// A target's part in its cluster: it registers, sends heartbeats, and does what metad says.
//
// One thread sends the heartbeats and never touches the drive, so a long delete does not make the
// target look dead. Another carries out the delete orders and the sweep. Moves, uploads and
// the scrub have threads of their own.
#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>
#include <set>
#include <stop_token>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "stored/complaints.h"
#include "stored/control/journal_guard.h"
#include "stored/control/metad.h"
#include "stored/control/sweeper.h"
#include "stored/heal/mover.h"
#include "stored/heal/scrubber.h"
#include "stored/store/store.h"
#include "stored/tier/errands.h"
#include "stored/tier/tiers.h"

namespace millrace::stored {

class Member {
 public:
  struct Options {
    absl::Duration heartbeat_interval = absl::Seconds(1);
    SweepSchedule sweep;
    ScrubSchedule scrub = {};
    std::string cluster = {};
    std::shared_ptr<const Signer> signer = nullptr;
    Tiers* tiers = nullptr;
  };

  Member(const Options& options, Store& store, Metad& metad, Observations& observations,
         Complaints& complaints)
      : options_(options),
        store_(store),
        metad_(metad),
        observations_(observations),
        complaints_(complaints),
        guard_(store, complaints) {}

  // Tells metad that the target is stopping, if it has joined.
  ~Member();

  // Sends the first heartbeat and starts the threads. It fails if metad refuses the target. If
  // metad is away, a target that has an id goes on, and a new one waits until `give_up` says so.
  absl::Status Join(const std::function<bool()>& give_up);

  TargetId target() const { return guard_.membership().target; }

 private:
  absl::Status Beat(bool stopping, const std::stop_token& stop);
  Metad::Report MakeReport(bool stopping);
  void WatchDrive();
  void ReportSoon();
  void LogContact(const absl::Status& status);
  void SendHeartbeats(const std::stop_token& stop);
  void CarryOutOrders(const std::stop_token& stop);

  const Options options_;
  Store& store_;
  Metad& metad_;
  Observations& observations_;
  Complaints& complaints_;
  JournalGuard guard_;
  // Of the last heartbeat.
  int contact_errno_ = 0;
  bool hurry_ = false;
  bool told_to_trust_ = false;

  std::mutex mutex_;
  std::condition_variable_any orders_given_;
  std::condition_variable_any orders_done_;
  std::vector<DeleteOrder> orders_;  // Guarded by mutex_. The latest answer's, if not yet begun.
  std::set<DeleteOrder> done_;       // Guarded by mutex_. metad has yet to hear of these.
  bool report_now_ = false;          // Guarded by mutex_.

  bool sweep_now_ = false;  // Guarded by mutex_.

  std::optional<Mover> mover_;  // These three begin once the target has its id.
  std::optional<Errands> errands_;
  std::optional<Scrubber> scrubber_;
  std::jthread heartbeats_;
  std::jthread deletes_;
};

}  // namespace millrace::stored
