// What the data path records into. Recording takes no lock and allocates nothing, which is why
// these are not prometheus-cpp's own: its histogram has a mutex. All are thread-safe.
#pragma once

#include <sched.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cerrno>
#include <chrono>
#include <cstdint>
#include <utility>

namespace millrace::monitoring {

static_assert(std::atomic<uint64_t>::is_always_lock_free);

// On a clock that never goes back.
inline uint64_t NowMicros() {
  const auto now = std::chrono::steady_clock::now().time_since_epoch();
  return std::chrono::duration_cast<std::chrono::microseconds>(now).count();
}

// Whether an errno says that storage has failed, unlike the everyday "no such file".
inline bool IsFault(int code) {
  return code == EIO || code == EBADMSG || code == ENOSPC || code == EHOSTUNREACH;
}

// A copy of `Cells` for each group of cores, so that they seldom share a cache line.
template <typename Cells>
class Striped {
 public:
  Cells& Local() { return stripes_[static_cast<unsigned>(sched_getcpu()) % stripes_.size()]; }
  auto begin() const { return stripes_.begin(); }
  auto end() const { return stripes_.end(); }

 private:
  struct alignas(64) Stripe : Cells {};
  std::array<Stripe, 16> stripes_{};
};

class Counter {
 public:
  void Add(uint64_t amount = 1) { cells_.Local().fetch_add(amount, std::memory_order_relaxed); }

  uint64_t Read() const {
    uint64_t sum = 0;
    for (const auto& cell : cells_) sum += cell.load(std::memory_order_relaxed);
    return sum;
  }

 private:
  Striped<std::atomic<uint64_t>> cells_;
};

// Operations of one kind: how long they took, and how many failed.
class Operations {
 public:
  // Each bucket reaches twice as far as the one before: from 16 µs to 16.8 s, and then the rest.
  static constexpr size_t kBuckets = 22;
  static constexpr uint64_t BoundMicros(size_t bucket) { return uint64_t{16} << bucket; }

  template <typename Number>
  struct Tally {
    std::array<Number, kBuckets> buckets{};
    Number micros = 0;
    Number errors = 0;
  };
  struct Totals : Tally<uint64_t> {
    uint64_t count = 0;
  };

  void Record(uint64_t micros, bool failed) {
    const size_t bucket = std::bit_width((std::max<uint64_t>(micros, 1) - 1) / BoundMicros(0));
    auto& cells = cells_.Local();
    cells.buckets[std::min(bucket, kBuckets - 1)].fetch_add(1, std::memory_order_relaxed);
    cells.micros.fetch_add(micros, std::memory_order_relaxed);
    if (failed) cells.errors.fetch_add(1, std::memory_order_relaxed);
  }
  void RecordSince(uint64_t start_micros, bool failed) {
    Record(NowMicros() - start_micros, failed);
  }

  Totals Read() const {
    Totals totals;
    for (const auto& cells : cells_) {
      for (size_t i = 0; i < kBuckets; ++i) {
        const uint64_t count = cells.buckets[i].load(std::memory_order_relaxed);
        totals.buckets[i] += count;
        totals.count += count;
      }
      totals.micros += cells.micros.load(std::memory_order_relaxed);
      totals.errors += cells.errors.load(std::memory_order_relaxed);
    }
    return totals;
  }

 private:
  Striped<Tally<std::atomic<uint64_t>>> cells_;
};

// The time that callers spend waiting, with the waits that have not ended: a job that hangs must
// not look idle. One word holds the number who wait, and the sum of all ends less all beginnings.
class WaitClock {
 public:
  void Begin(uint64_t now) { word_.fetch_add(1 - (now << kCountBits), std::memory_order_relaxed); }
  void End(uint64_t now) { word_.fetch_add((now << kCountBits) - 1, std::memory_order_relaxed); }

  bool IsRunning() const { return (word_.load(std::memory_order_relaxed) & kCountMask) != 0; }

  // The microseconds since the last call. Only one thread at a time may make it.
  uint64_t Take(uint64_t now) {
    const uint64_t word = word_.load(std::memory_order_relaxed);
    const uint64_t waiting = word & kCountMask;
    const uint64_t total = word - waiting + ((waiting * now) << kCountBits);
    // Somebody else's `now` may be a little later than ours.
    if (static_cast<int64_t>(total - taken_) <= 0) return 0;
    return (total - std::exchange(taken_, total)) >> kCountBits;
  }

 private:
  static constexpr int kCountBits = 16;
  static constexpr uint64_t kCountMask = (1 << kCountBits) - 1;

  std::atomic<uint64_t> word_ = 0;
  uint64_t taken_ = 0;
};

}  // namespace millrace::monitoring
