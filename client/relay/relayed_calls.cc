#include "client/relay/relayed_calls.h"

#include <sys/mman.h>

#include "common/error.h"
#include "common/fork.h"
#include "common/limits.h"

namespace millrace::client {

absl::Status RelayHasEnded() {
  return Error(kRelayEnded, "this process's millrace-relay has ended");
}

class RelayedCalls::Caller final : public fabric::Caller {
 public:
  explicit Caller(std::shared_ptr<RelayedCalls> calls) : calls_(std::move(calls)) {}
  ~Caller() override { calls_->FailAll(Error(ECANCELED, "the caller is closing")); }

  absl::StatusOr<std::shared_ptr<fabric::Buffer>> Allocate(size_t size) override {
    return pool_->Allocate(size);
  }

  void Call(const fabric::Address& peer, std::string request, fabric::Slice data,
            absl::Duration patience, Callback done) override {
    proto::ToRelay order;
    peer.ToProto(order.mutable_call()->mutable_peer());
    order.mutable_call()->set_request(std::move(request));
    order.mutable_call()->set_patience_nanos(absl::ToInt64Nanoseconds(patience));
    calls_->Call(std::move(order), std::move(data), std::move(done));
  }

 private:
  static constexpr size_t kMaxIdleBytes = 64 * kMiB;

  const std::shared_ptr<RelayedCalls> calls_;
  const std::shared_ptr<fabric::BufferPool> pool_ = std::make_shared<fabric::BufferPool>(
      kMaxIdleBytes, std::bind_front(&RelayedCalls::NewSlab, calls_.get()));
};

absl::StatusOr<std::unique_ptr<fabric::Caller>> RelayedCalls::Open(const fabric::Address& peer) {
  proto::ToRelay order;
  peer.ToProto(order.mutable_open_caller());
  std::unique_lock lock(mutex_);
  opened_.reset();
  channel_->Send(order);
  changed_.wait(lock, [&] { return opened_ || ended_; });
  RETURN_IF_ERROR(opened_.value_or(RelayHasEnded()));
  return std::make_unique<Caller>(shared_from_this());
}

absl::StatusOr<std::unique_ptr<fabric::Slab>> RelayedCalls::NewSlab(size_t size) {
  const std::scoped_lock lock(mutex_);
  if (ftruncate(memory_.get(), static_cast<off_t>(memory_size_ + size)) != 0) {
    return SystemError("allocating a shared buffer");
  }
  ASSIGN_OR_RETURN(auto slab, fabric::Slab::MapShared(memory_.get(), memory_size_, size));
  slab->OnUnmap(weak_from_this());
  positions_[slab.get()] = std::exchange(memory_size_, memory_size_ + size);
  return slab;
}

void RelayedCalls::Forget(const fabric::Slab& slab) {
  madvise(slab.memory().data(), slab.memory().size(), MADV_REMOVE);
  proto::ToRelay order;
  const std::scoped_lock lock(mutex_);
  order.set_drop_slab(positions_.extract(&slab).mapped());
  channel_->Send(order);
}

void RelayedCalls::Call(proto::ToRelay order, fabric::Slice data, fabric::Caller::Callback done) {
  proto::ToRelay::Call& call = *order.mutable_call();
  const std::scoped_lock lock(mutex_);
  call.set_id(++last_id_);
  if (data.buffer != nullptr) {
    const fabric::Slab& slab = static_cast<const fabric::SlabBuffer&>(*data.buffer).slab();
    call.mutable_slab()->set_position(positions_.at(&slab));
    call.mutable_slab()->set_size(slab.memory().size());
    call.set_offset(data.bytes().data() - slab.memory().data());
    call.set_length(data.length);
    lent_[last_id_] = std::move(data.buffer);
  }
  callbacks_[last_id_] = std::move(done);
  channel_->Send(order);
  if (ended_) changed_.notify_all();
}

void RelayedCalls::OnEvent(const proto::FromRelay& event) {
  const std::scoped_lock delivering(delivering_);
  std::unique_lock lock(mutex_);
  if (event.has_caller_opened()) {
    opened_ = FromProto(event.caller_opened());
    changed_.notify_all();
  } else if (event.has_released()) {
    const auto buffer = lent_.extract(event.released());
    lock.unlock();
  } else if (auto done = callbacks_.extract(event.reply().id())) {
    lock.unlock();
    const absl::Status status = FromProto(event.reply().error());
    std::move(done.mapped())(status.ok() ? absl::StatusOr<std::string_view>(event.reply().bytes())
                                         : status);
  }
}

void RelayedCalls::FailAll(const absl::Status& why) {
  const std::scoped_lock delivering(delivering_);
  std::unique_lock lock(mutex_);
  auto callbacks = std::exchange(callbacks_, {});
  const auto buffers = ended_ ? std::exchange(lent_, {}) : decltype(lent_)();
  lock.unlock();
  for (auto& [id, done] : callbacks) std::move(done)(why);
}

void RelayedCalls::FailUntilStopped() {
  std::unique_lock lock(mutex_);
  ended_ = true;
  changed_.notify_all();
  while (!stopping_) {
    lock.unlock();
    FailAll(RelayHasEnded());
    lock.lock();
    changed_.wait(lock, [&] { return stopping_ || !callbacks_.empty(); });
  }
}

void RelayedCalls::Stop() {
  const std::scoped_lock lock(mutex_);
  stopping_ = true;
  changed_.notify_all();
}

}  // namespace millrace::client
