// When a full cache gives something up.
//
// An epoch reads each sample once, so one that has just been read is the last to be needed again,
// and LRU keeps exactly those. The best that a cache can do is to hold on to whatever it has: then
// its share of the dataset is its share of the reads. So a miss normally evicts nothing.
//
// Yet data that is no longer read must go. A volume makes way for bytes that have been missed three
// times while it lay unused. Between the first and the third of those lies a whole epoch, in any
// order, so no dataset ever evicts itself. A volume that has lain unused for a day makes way for
// anything.
#pragma once

#include <cstdint>
#include <vector>

#include "client/cache/part.h"

namespace millrace::cache {

// Nanoseconds since 1970.
using Stamp = int64_t;

// Not thread-safe.
class Policy {
 public:
  struct Use {
    Stamp last = 0;
    uint64_t bytes_since = 0;
  };

  explicit Policy(uint64_t volume_bytes);

  // A volume is used each time that a quarter of its size has been read, so that a few popular
  // bytes do not keep all the others. Gives whether this read has made it so.
  static bool NoteHit(Use& use, uint64_t bytes, uint64_t volume_bytes, Stamp now);

  // Volumes that were last used before the result may make way for `part`.
  Stamp NoteMiss(const Part& part, Stamp now);

 private:
  struct Misses {
    uint64_t frame = 0;  // A hash.
    Stamp last = 0;
    Stamp before_last = 0;
  };

  // It remembers one frame in so many, which makes a few for each volume that has to go.
  const uint64_t period_;
  std::vector<Misses> history_;  // By hash. A newcomer takes its place from whoever has it.
};

}  // namespace millrace::cache
