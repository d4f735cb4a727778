#include "metad/clients/outbox.h"

#include <utility>

#include "common/error.h"
#include "common/limits.h"

namespace millrace::metad {
namespace {

constexpr size_t kMessageBytes = kMiB;  // A single item may be larger.
constexpr size_t kCongestedBytes = 4 * kMiB;
constexpr size_t kItemBytes = 32;  // Covers an item's framing, or a small item.

}  // namespace

proto::ServerMessage* Outbox::RoomFor(size_t bytes) {
  if (state_ > State::kOpen) return nullptr;
  bytes += kItemBytes;
  if (queue_.empty() || queue_.back().bytes + bytes > kMessageBytes) queue_.emplace_back();
  queue_.back().bytes += bytes;
  queued_bytes_ += bytes;
  return &queue_.back().message;
}

void Outbox::AddWelcome(proto::Welcome welcome) {
  const std::lock_guard lock(mutex_);
  if (state_ != State::kGreeting) return;
  *queue_.emplace_front().message.mutable_welcome() = std::move(welcome);
  state_ = State::kOpen;
}

void Outbox::AddResponse(proto::Response response) {
  const size_t bytes = response.ByteSizeLong();
  const std::lock_guard lock(mutex_);
  if (auto* message = RoomFor(bytes)) *message->add_responses() = std::move(response);
}

void Outbox::AddRecall(uint64_t id, InodeId lease) {
  const std::lock_guard lock(mutex_);
  if (auto* message = RoomFor(0)) {
    proto::Recall& recall = *message->add_recalls();
    recall.set_id(id);
    recall.set_lease(lease.value());
  }
}

void Outbox::AddRenewal(proto::Renewal renewal) {
  const size_t bytes = renewal.ByteSizeLong();
  const std::lock_guard lock(mutex_);
  if (auto* message = RoomFor(bytes)) *message->add_renewals() = std::move(renewal);
}

void Outbox::AddUnlocked(InodeId inode) {
  const std::lock_guard lock(mutex_);
  if (auto* message = RoomFor(0)) message->add_unlocked(inode.value());
}

void Outbox::Flush() {
  std::unique_lock lock(mutex_);
  if (writing_ || state_ == State::kGreeting || state_ == State::kFinished) return;
  if (queue_.empty()) {
    if (state_ == State::kOpen) return;
    state_ = State::kFinished;
    transport_.Finish();
    return;
  }
  Queued next = std::move(queue_.front());
  queue_.pop_front();
  queued_bytes_ -= next.bytes;
  writing_ = true;  // This keeps the transport alive.
  lock.unlock();
  if (gate_ == nullptr) return transport_.StartWrite(next.message);
  gate_->WhenSafeToTell(
      [self = shared_from_this(), message = std::move(next.message)](const absl::Status& safe) {
        if (safe.ok()) return self->transport_.StartWrite(message);
        self->OnWritten(/*ok=*/false);
      });
}

bool Outbox::OnWritten(bool ok) {
  if (!ok) Break();
  {
    const std::lock_guard lock(mutex_);
    writing_ = false;
  }
  Flush();
  const std::lock_guard lock(mutex_);
  return state_ == State::kOpen && queued_bytes_ < kCongestedBytes && std::exchange(paused_, false);
}

bool Outbox::PauseIfCongested() {
  {
    const std::lock_guard lock(mutex_);
    if (queued_bytes_ < kCongestedBytes) return false;
    paused_ = true;
  }
  Flush();
  return true;
}

void Outbox::Read() {
  const std::lock_guard lock(mutex_);
  if (state_ <= State::kOpen) transport_.StartRead();
}

void Outbox::Close(const absl::Status& error) {
  {
    const std::lock_guard lock(mutex_);
    if (state_ > State::kOpen) return;
    if (!error.ok()) ToProto(error, queue_.emplace_back().message.mutable_error());
    state_ = State::kClosing;
  }
  Flush();
}

void Outbox::Break() {
  {
    const std::lock_guard lock(mutex_);
    if (state_ == State::kFinished) return;
    queue_.clear();
    queued_bytes_ = 0;
    state_ = State::kClosing;
  }
  Flush();
}

}  // namespace millrace::metad
