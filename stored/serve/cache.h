// Hot ranges of chunks, in the registered buffers that they were read into.
//
// A range is admitted when it is asked for again so soon that the cache would still have held it.
// A scan therefore displaces nothing and pays for nothing. Entries are keyed by location, which a
// reader learns from the index and which is never reused, so a deleted chunk cannot be found.
#pragma once

#include <cstdint>
#include <deque>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "fabric/buffer.h"
#include "stored/drive/drive.h"
#include "stored/store/records.h"

namespace millrace::stored {

// Thread-safe.
class CachePart {
 public:
  struct Lookup {
    fabric::Slice slice;  // With no buffer after a miss.
    bool wanted = false;  // After a miss: read it into a buffer of its own, verify it, insert it.
  };

  explicit CachePart(uint64_t capacity_bytes);

  Lookup Find(const Location& location);

  // `buffer` starts with the blocks of `location`, and never changes again.
  void Insert(const Location& location, std::shared_ptr<fabric::Buffer> buffer);

  uint64_t size_bytes() const;

 private:
  struct Entry {
    Location location;
    std::shared_ptr<fabric::Buffer> buffer;
  };
  struct Miss {
    uint64_t hash = 0;
    uint64_t when = 0;  // By missed_bytes_.
  };

  const uint64_t capacity_bytes_;

  mutable std::mutex mutex_;
  std::list<Entry> recent_;                                // Guarded by mutex_. Last used first.
  std::map<Location, std::list<Entry>::iterator> places_;  // Guarded by mutex_.
  uint64_t size_bytes_ = 0;                                // Guarded by mutex_.
  std::vector<Miss> misses_;   // Guarded by mutex_. Indexed by hash; a collision forgets.
  uint64_t missed_bytes_ = 0;  // Guarded by mutex_.
};

// Each part has its own lock and its own chunks, so that workers seldom meet.
class Cache {
 public:
  explicit Cache(uint64_t capacity_bytes);

  CachePart& PartFor(const ChunkKey& key);
  uint64_t size_bytes() const;

 private:
  std::deque<CachePart> parts_;
};

}  // namespace millrace::stored
