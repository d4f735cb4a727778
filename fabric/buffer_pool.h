// Buffers that cost neither a page fault nor a registration once the pool is warm.
//
// Sizes are rounded up to a class, and a slab is cut into buffers of one class. A slab whose
// buffers have all come back is idle: it can be cut anew for another class, and beyond a bound it
// is unmapped. The bound is at least what is lent, since a reader of large batches gives back as
// much as it holds, and wants it again at once.
#pragma once

#include <cstddef>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "absl/status/statusor.h"
#include "fabric/buffer.h"
#include "fabric/slab.h"

namespace millrace::fabric {

// Thread-safe. It must be owned by a shared_ptr, which its buffers share.
class BufferPool : public std::enable_shared_from_this<BufferPool> {
 public:
  using SlabSource = std::function<absl::StatusOr<std::unique_ptr<Slab>>(size_t size)>;

  explicit BufferPool(size_t max_idle_bytes = size_t{192} << 20, SlabSource new_slab = Slab::Map)
      : max_idle_bytes_(max_idle_bytes), new_slab_(std::move(new_slab)) {}

  // New slabs are registered at once, so that it is Allocate that reports a lack of locked memory.
  void SetRegistrar(std::weak_ptr<Registrar> registrar);

  absl::StatusOr<std::shared_ptr<Buffer>> Allocate(size_t size);

  size_t mapped_bytes() const;

 private:
  class Loan;

  struct Shelf {
    size_t capacity() const { return slab->memory().size() / buffer_size; }

    std::unique_ptr<Slab> slab;
    size_t buffer_size = 0;
    size_t lent = 0;
    std::vector<char*> returned;  // With those that are lent, a prefix of the slab.
  };
  using Shelves = std::list<Shelf>;

  absl::Status Stock(size_t buffer_size, std::unique_lock<std::mutex>& lock);
  void Return(Shelves::iterator shelf, char* memory);

  const size_t max_idle_bytes_;
  const SlabSource new_slab_;

  mutable std::mutex mutex_;
  std::weak_ptr<Registrar> registrar_;            // Guarded by mutex_.
  absl::node_hash_map<size_t, Shelves> partial_;  // By buffer size. Guarded by mutex_.
  Shelves exhausted_;                             // Guarded by mutex_.
  Shelves idle_;                                  // The latest used first. Guarded by mutex_.
  size_t idle_bytes_ = 0;                         // Guarded by mutex_.
  size_t mapped_bytes_ = 0;                       // Guarded by mutex_.
};

}  // namespace millrace::fabric
