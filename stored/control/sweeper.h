// The sweep for orphans: chunks that nothing refers to, and that no order will name.
//
// It shows metad everything here, a page at a time, soon after the start and then now and again.
// A write that lands after its blob's delete order should not wait that long, so the blobs written
// lately are shown within seconds, and once more when a writer that died would have timed out.
#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <stop_token>
#include <vector>

#include "absl/time/time.h"
#include "stored/control/journal_guard.h"
#include "stored/control/metad.h"
#include "stored/store/store.h"

namespace millrace::stored {

struct SweepSchedule {
  absl::Duration first_pass = absl::Seconds(2);  // After the start.
  absl::Duration between_passes = absl::Minutes(15);
  absl::Duration between_pages = absl::Milliseconds(100);
  absl::Duration after_error = absl::Seconds(2);
  absl::Duration recent = absl::Seconds(10);
  absl::Duration recent_again = absl::Seconds(40);  // After they were first shown.
  size_t page_size = 1024;
};

// For one thread.
class Sweeper {
 public:
  Sweeper(const SweepSchedule& schedule, Store& store, Metad& metad, JournalGuard& guard,
          absl::Time now);

  // Shows at most one page, if one is due. Returns when to call again.
  absl::Time Step(absl::Time now, const std::stop_token& stop);

  // Has a whole pass begin soon, or follow the present one.
  void Hasten(absl::Time now) { next_pass_ = now; }

 private:
  void GatherRecent(absl::Time now);
  absl::Status ContinuePass(absl::Time now, const std::stop_token& stop);
  absl::Status Show(std::span<const Holding> holdings, const std::stop_token& stop);

  const SweepSchedule schedule_;
  Store& store_;
  Metad& metad_;
  JournalGuard& guard_;

  absl::Time next_page_ = absl::InfinitePast();  // This bounds the rate.
  absl::Time next_gathering_;
  std::multimap<absl::Time, std::vector<Holding>> recent_pages_;  // By when they are due.
  absl::Time next_pass_;
  std::optional<BlobId> cursor_;  // During a pass.
};

}  // namespace millrace::stored
