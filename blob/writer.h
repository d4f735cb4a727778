// Writing a stream of bytes into blobs.
//
// The writer sends each stripe to its targets as soon as it is full, and keeps it until it and
// every stripe before it are durable. Without an erasure code a stripe is one chunk, which goes to
// all its copies. If a target fails, the blob ends after the last such stripe, and the rest goes
// into a new blob elsewhere. So the result is a list of blobs, usually of one, which joined
// together hold the stream.
//
// It has no thread: a failure is dealt with by the next call.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "blob/blob.h"
#include "blob/memory_budget.h"
#include "blob/targets.h"
#include "common/patience.h"

namespace millrace::blob {

// Where a writer gets its blobs.
class Allocator {
 public:
  virtual ~Allocator() = default;

  // A blob on none of the suspect or `full` targets. Errors are those of proto::Allocate.
  virtual absl::StatusOr<Blob> Take(std::span<const TargetId> full, Patience& patience) = 0;

  // Gives back a blob that will not be committed, but may have chunks.
  virtual void Abandon(BlobId blob) = 0;
};

struct WrittenBlob {
  BlobId id;
  uint64_t size = 0;
  bool has_surplus = false;  // Targets may hold chunks beyond `size`.
};

// Not thread-safe. After EINTR it can go on; after any other error only TakeBlobs is left.
class Writer {
 public:
  // The allocator's blobs must be cut in this way.
  Writer(Targets& targets, Allocator& allocator, MemoryBudget& budget, uint32_t chunk_size,
         uint32_t data_shards = 0);
  Writer(const Writer&) = delete;
  Writer& operator=(const Writer&) = delete;
  ~Writer();  // Abandons the blobs that were not taken.

  // The stream holds at most kMaxBlobSize. After a failure, some of `bytes` may be in it.
  absl::Status Append(std::span<const char> bytes, Patience& patience);

  // Ends the stream, and returns when all of it is durable.
  absl::Status Finish(Patience& patience);

  // Ends the stream, and gives the blobs that hold as much of its start as is durable.
  std::vector<WrittenBlob> TakeBlobs();

  uint64_t size() const { return size_; }
  bool ended() const { return ended_; }

 private:
  struct Chunk {
    fabric::Slice bytes;
    MemoryBudget::Charge charge;
  };
  struct Stripe {
    std::vector<fabric::Slice> pieces;
    std::vector<MemoryBudget::Charge> charges;
  };
  class Attempt;

  absl::Status MakeRoom(size_t wanted, Patience& patience);
  // Sends what is waiting, and returns once at most `limit` stripes are not yet durable.
  absl::Status Drain(size_t limit, Patience& patience);
  absl::Status StartBlob(Patience& patience);
  void EndPiece();
  void EndBlob();
  size_t Window() const;

  Targets& targets_;
  Allocator& allocator_;
  MemoryBudget& budget_;
  const uint32_t chunk_size_;
  const uint32_t data_shards_;

  uint64_t size_ = 0;
  bool ended_ = false;
  bool behind_ = false;               // A wait for room in the window was cut short.
  Chunk tail_;                        // Being filled.
  Stripe filling_;                    // The full pieces that come before tail_.
  std::deque<Stripe> unsent_;         // They follow those of attempt_.
  std::shared_ptr<Attempt> attempt_;  // The current blob.
  std::vector<WrittenBlob> written_;
  std::vector<TargetId> full_;
  int fruitless_attempts_ = 0;
};

}  // namespace millrace::blob
