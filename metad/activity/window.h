// Reports of load, each of some span of time, from which the load of any recent span is worked out.
// Reports come about once a second, so counting whole ones would make a steady rate jump about.
#pragma once

#include <algorithm>
#include <vector>

#include "absl/time/time.h"
#include "common/load.h"

namespace millrace::metad {

// Not thread-safe.
class Window {
 public:
  static constexpr absl::Duration kMemory = absl::Seconds(10);

  // The load is of the `span` that ends `now`.
  void Add(absl::Time now, absl::Duration span, const proto::Load& load) {
    constexpr absl::Duration kGrain = absl::Milliseconds(500);
    std::erase_if(entries_, [&](const Entry& entry) { return entry.end < now - kMemory; });
    if (entries_.empty() || now - entries_.back().opened >= kGrain) {
      entries_.push_back({.opened = now, .begin = now});
    }
    Entry& entry = entries_.back();
    entry.begin = std::min(entry.begin, now - std::max(span, absl::Milliseconds(1)));
    entry.end = now;
    AddLoad(entry.load, load);
  }

  proto::Load Between(absl::Time from, absl::Time to) const {
    proto::Load sum;
    for (const Entry& entry : entries_) {
      const absl::Duration shared = std::min(to, entry.end) - std::max(from, entry.begin);
      if (shared <= absl::ZeroDuration()) continue;
      AddLoad(sum, entry.load, absl::ToInt64Microseconds(shared),
              absl::ToInt64Microseconds(entry.end - entry.begin));
    }
    return sum;
  }

  bool HasAnySince(absl::Time time) const {
    return !entries_.empty() && entries_.back().end >= time;
  }

 private:
  struct Entry {
    absl::Time opened;
    absl::Time begin;
    absl::Time end;
    proto::Load load;
  };

  std::vector<Entry> entries_;
};

}  // namespace millrace::metad
