// Finds the sequential streams among a file's reads, and says how far to read ahead of each.
//
// Several streams are followed at once, because threads share a handle, and so do the mappings of a
// model's weights. A stream tolerates reads that arrive a little out of order, as the kernel's own
// read-ahead does. Its window grows with the distance that it has covered, so a short run wastes
// little and random reads waste nothing.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

namespace millrace::client {

class ReadPattern {
 public:
  // Fetch [begin, end), cut at multiples of `unit`. No byte is advised twice for one stream.
  struct Advice {
    uint64_t begin = 0;
    uint64_t end = 0;
    uint64_t unit = 1;
  };

  // Notes a read of [begin, end). The advice stops at `limit`, and looks `max_window` ahead at
  // most, give or take a unit.
  Advice Note(uint64_t begin, uint64_t end, uint64_t limit, uint64_t max_window);

  // What was advised has been thrown away.
  void ForgetAdvice();

 private:
  struct Stream {
    uint64_t next = 0;     // Where its furthest read ended.
    uint64_t advised = 0;  // Where the advice so far ends.
    uint64_t covered = 0;  // Bytes read.
    uint64_t last_use = 0;
  };

  std::array<Stream, 16> streams_;
  uint64_t uses_ = 0;
};

// Finds reads of one length at even steps, as when ranks take turns through one file.
class StridePattern {
 public:
  // Fetch `count` records like the last one, from `begin` on.
  struct Advice {
    uint64_t begin = 0;
    uint64_t step = 0;
    uint64_t count = 0;
  };

  // As ReadPattern::Note, but it gives nothing unless the read continues such a run. It advises
  // many records at a time, so that they share requests.
  std::optional<Advice> Note(uint64_t begin, uint64_t end, uint64_t limit, uint64_t max_window);

 private:
  uint64_t begin_ = 0;  // Of the last read.
  uint64_t length_ = 0;
  uint64_t step_ = 0;
  uint64_t run_ = 0;    // How often that step has been repeated.
  uint64_t ahead_ = 0;  // Records advised and not yet read.
};

}  // namespace millrace::client
