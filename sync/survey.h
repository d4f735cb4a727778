// Counting a source, so that progress can be shown against a total.
#pragma once

#include <atomic>
#include <cstdint>

#include "sync/tree.h"

namespace millrace::sync {

struct Totals {
  uint64_t files = 0;
  uint64_t bytes = 0;
};

// How much there is in all, leaving out what cannot be read. It is cut short once `stop` is set.
Totals Survey(Tree& source, const std::atomic<bool>& stop);

}  // namespace millrace::sync
