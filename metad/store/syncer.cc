#include "metad/store/syncer.h"

#include <chrono>
#include <utility>

#include "common/error.h"

namespace millrace::metad {
namespace {

constexpr std::chrono::milliseconds kSyncDelay(500);
constexpr std::chrono::milliseconds kPauseAfterFailure(200);

}  // namespace

Syncer::Syncer(Journal& journal) : journal_(journal), thread_([this] { Run(); }) {}

void Syncer::NoteWrite() {
  if (written_ || written_.exchange(true)) return;
  const std::lock_guard lock(mutex_);
  wake_.notify_one();
}

void Syncer::WhenDurable(Callback done) {
  if (journal_.position() <= durable_position_) {
    done(absl::OkStatus());
    return;
  }
  {
    const std::lock_guard lock(mutex_);
    waiting_.push_back(std::move(done));
  }
  wake_.notify_one();
}

void Syncer::WhenSafeToTell(Callback done) {
  if (!journal_.is_shared()) return done(absl::OkStatus());
  WhenDurable([this, done = std::move(done)](const absl::Status& synced) {
    done(synced.ok() ? journal_.CheckAuthority() : synced);
  });
}

absl::Status Syncer::SyncNow() {
  const std::lock_guard lock(sync_mutex_);
  const uint64_t position = journal_.position();
  if (position <= durable_position_) return absl::OkStatus();
  RETURN_IF_ERROR(journal_.Sync());
  durable_position_ = position;
  return absl::OkStatus();
}

void Syncer::Stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_one();
  if (thread_.joinable()) thread_.join();
}

void Syncer::Run() {
  std::unique_lock lock(mutex_);
  const auto urgent = [this] { return stopping_ || !waiting_.empty(); };
  for (bool last = false; !last || !waiting_.empty();) {
    wake_.wait(lock, [&] { return urgent() || written_; });
    wake_.wait_for(lock, kSyncDelay, urgent);
    last = stopping_;
    std::vector<Callback> waiting = std::exchange(waiting_, {});
    lock.unlock();

    written_ = false;
    const absl::Status status = SyncNow();
    for (const Callback& done : waiting) done(status);
    waiting.clear();

    lock.lock();
    if (!status.ok()) {
      written_ = true;
      wake_.wait_for(lock, kPauseAfterFailure, [this] { return stopping_; });
    }
  }
}

}  // namespace millrace::metad
