// What clients and targets say they have been doing. It lives in memory, and nothing but reports
// depends on it, so a client that lies gains nothing.
#pragma once

#include <map>
#include <mutex>
#include <set>
#include <string>
#include <utility>

#include "common/clock.h"
#include "common/ids.h"
#include "metad/activity/window.h"
#include "proto/activity.pb.h"

namespace millrace::metad {

// Thread-safe.
class ActivityTable {
 public:
  static constexpr absl::Duration kSpan = absl::Seconds(3);
  // By when the reports of a moment have come.
  static constexpr absl::Duration kDelay = absl::Milliseconds(1100);
  static constexpr size_t kMaxRecent = 65536;  // Pairs of a client and a job.
  static constexpr size_t kMaxRows = 2048;     // Of jobs, and of clients.
  static constexpr size_t kMaxTotals = 4096;   // Pairs of a job and a host.
  static constexpr absl::Duration kTotalsKeptFor = absl::Minutes(10);

  struct Source {
    ClientId client;
    std::string description;
    std::string host;
  };

  using JobOnHost = std::pair<std::string, std::string>;
  struct Totals {
    std::map<JobOnHost, proto::Load> jobs;
    std::map<TargetId, proto::Load> seen;
  };

  explicit ActivityTable(const Clock& clock) : clock_(clock) {}

  void NoteClient(const Source& source, const proto::Activity& activity);
  void NoteTarget(TargetId id, const proto::Load& served);

  // Adds to `recent`, whose targets must have their `info`.
  void Describe(bool with_descriptions, proto::ClusterActivity& recent);
  std::map<TargetId, double> SlowTargets();
  // Those that have sent heartbeats throughout the window, while clients' calls only failed.
  std::set<TargetId> UnreachableTargets();
  // A job is all zeros the first time, or else Prometheus's rate() would miss its first burst.
  Totals Scrape();

 private:
  struct Recent {
    Source source;
    Window window;
  };
  struct Target {
    absl::Time heard_at;
    absl::Time steady_since;
    Window served;
    Window seen;
    proto::Load seen_in_all;
  };
  struct Total {
    absl::Time grown_at;
    bool is_new = true;
    proto::Load load;
  };

  void Forget(absl::Time now);  // Needs mutex_.

  const Clock& clock_;
  std::mutex mutex_;  // Guards all below.
  std::map<std::pair<ClientId, std::string>, Recent> recent_;
  std::map<TargetId, Target> targets_;
  std::map<JobOnHost, Total> totals_;
  absl::Time next_forgetting_ = absl::InfinitePast();
};

}  // namespace millrace::metad
