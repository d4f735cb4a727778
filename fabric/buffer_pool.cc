#include "fabric/buffer_pool.h"

#include <algorithm>
#include <bit>
#include <iterator>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/error.h"
#include "fabric/address.h"

namespace millrace::fabric {
namespace {

constexpr size_t kAlignment = 4096;

// The classes are the powers of two and the sizes halfway between them.
size_t ClassOf(size_t size) {
  const size_t power = std::bit_ceil(std::max(size, kAlignment));
  const size_t halfway = power / 4 * 3;
  return size <= halfway && halfway % kAlignment == 0 ? halfway : power;
}

// The smallest slab of which at most an eighth is left over.
size_t SlabSizeFor(size_t buffer_size) {
  size_t size = kHugePageSize;
  while (size % buffer_size > size / 8) size += kHugePageSize;
  return size;
}

}  // namespace

class BufferPool::Loan final : public SlabBuffer {
 public:
  Loan(std::shared_ptr<BufferPool> pool, Shelves::iterator shelf, char* memory)
      : SlabBuffer(*shelf->slab, {memory, shelf->buffer_size}),
        pool_(std::move(pool)),
        shelf_(shelf) {}
  ~Loan() override { pool_->Return(shelf_, data()); }

 private:
  const std::shared_ptr<BufferPool> pool_;
  const Shelves::iterator shelf_;
};

void BufferPool::SetRegistrar(std::weak_ptr<Registrar> registrar) {
  const std::scoped_lock lock(mutex_);
  registrar_ = std::move(registrar);
}

absl::StatusOr<std::shared_ptr<Buffer>> BufferPool::Allocate(size_t size) {
  if (size > kMaxBufferSize) {
    return Error(EINVAL, absl::StrCat("a buffer of ", size, " bytes is larger than the limit of ",
                                      kMaxBufferSize));
  }
  const size_t buffer_size = ClassOf(size);
  std::unique_lock lock(mutex_);
  Shelves& partial = partial_[buffer_size];
  if (partial.empty()) RETURN_IF_ERROR(Stock(buffer_size, lock));

  const auto shelf = partial.begin();
  char* memory = shelf->slab->memory().data() + shelf->lent * buffer_size;
  if (!shelf->returned.empty()) {
    memory = shelf->returned.back();
    shelf->returned.pop_back();
  }
  if (++shelf->lent == shelf->capacity()) exhausted_.splice(exhausted_.begin(), partial, shelf);
  return std::make_shared<Loan>(shared_from_this(), shelf, memory);
}

size_t BufferPool::mapped_bytes() const {
  const std::scoped_lock lock(mutex_);
  return mapped_bytes_;
}

absl::Status BufferPool::Stock(size_t buffer_size, std::unique_lock<std::mutex>& lock) {
  const size_t slab_size = SlabSizeFor(buffer_size);
  Shelves& partial = partial_[buffer_size];
  const auto idle = std::ranges::find(
      idle_, slab_size, [](const Shelf& shelf) { return shelf.slab->memory().size(); });
  if (idle != idle_.end()) {
    idle->buffer_size = buffer_size;
    idle_bytes_ -= slab_size;
    partial.splice(partial.begin(), idle_, idle);
    return absl::OkStatus();
  }

  const std::weak_ptr<Registrar> weak = registrar_;
  lock.unlock();  // Pinning pages is slow.
  ASSIGN_OR_RETURN(std::unique_ptr<Slab> slab, new_slab_(slab_size));
  if (const auto registrar = weak.lock()) RETURN_IF_ERROR(registrar->Register(*slab));
  lock.lock();
  partial.push_back({.slab = std::move(slab), .buffer_size = buffer_size});
  mapped_bytes_ += slab_size;
  return absl::OkStatus();
}

void BufferPool::Return(Shelves::iterator shelf, char* memory) {
  Shelves surplus;  // Unmapped after the lock is released.
  const std::scoped_lock lock(mutex_);
  Shelves& partial = partial_[shelf->buffer_size];
  if (shelf->lent == shelf->capacity()) partial.splice(partial.begin(), exhausted_, shelf);
  if (--shelf->lent > 0) {
    shelf->returned.push_back(memory);
    return;
  }

  shelf->returned.clear();
  idle_.splice(idle_.begin(), partial, shelf);
  idle_bytes_ += shelf->slab->memory().size();
  while (idle_bytes_ > std::max(max_idle_bytes_, mapped_bytes_ - idle_bytes_)) {
    const size_t size = idle_.back().slab->memory().size();
    idle_bytes_ -= size;
    mapped_bytes_ -= size;
    surplus.splice(surplus.end(), idle_, std::prev(idle_.end()));
  }
}

}  // namespace millrace::fabric
