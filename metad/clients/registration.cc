#include "metad/clients/registration.h"

#include <utility>

namespace millrace::metad {

absl::Status RegistrationEnded() {
  return Error(EIDRM, "this client's registration has ended, and its locks with it");
}

absl::Status Registration::LoadOutcome(std::string_view key, const proto::Response& outcome) {
  const std::lock_guard lock(mutex_);
  const uint64_t slot = KeyNumber(key, 1);
  if (slot < slots_ || slot >= kMaxOutcomes) return Damaged(key);
  while (slots_ < slot) free_slots_.push_back(slots_++);  // Their writes failed.
  if (!outcomes_.emplace(outcome.sequence(), slots_).second) free_slots_.push_back(slots_);
  ++slots_;
  return absl::OkStatus();
}

std::shared_ptr<Reach> Registration::ReachOf(const Store& store, const Bearer& bearer) {
  const std::lock_guard lock(mutex_);
  if (reach_ == nullptr) reach_ = std::make_shared<Reach>(store, bearer);
  return reach_;
}

bool Registration::Attach(std::shared_ptr<Outbox> stream, absl::Duration now) {
  const std::lock_guard lock(mutex_);
  if (ended_) return false;
  if (stream_ != nullptr) stream_->Break();
  stream_ = std::move(stream);
  heard_at_ = now;
  return true;
}

bool Registration::Hear(const Outbox& stream, absl::Duration now, uint64_t lowest_unanswered,
                        absl::FunctionRef<void()> act) {
  const std::lock_guard lock(mutex_);
  if (ended_ || &stream != stream_.get()) return false;
  heard_at_ = now;
  lowest_unanswered_ = std::max(lowest_unanswered_, lowest_unanswered);
  const auto wanted = outcomes_.lower_bound(lowest_unanswered_);
  for (auto at = outcomes_.begin(); at != wanted; ++at) free_slots_.push_back(at->second);
  outcomes_.erase(outcomes_.begin(), wanted);
  act();
  return true;
}

absl::Status Registration::CheckWanted(uint64_t sequence) const {
  if (ended_) return RegistrationEnded();
  if (sequence == 0) return Error(EINVAL, "the request has no sequence number");
  if (sequence < lowest_unanswered_) return Error(ECANCELED, "the client has given up this call");
  return absl::OkStatus();
}

absl::StatusOr<std::optional<proto::Response>> Registration::FindOutcome(const View& view,
                                                                         uint64_t sequence) const {
  const std::lock_guard lock(mutex_);
  RETURN_IF_ERROR(CheckWanted(sequence));
  const auto found = outcomes_.find(sequence);
  if (found == outcomes_.end()) return std::nullopt;
  proto::Response outcome;
  RETURN_IF_ERROR(view.Load(Key(Table::kOutcomes, id_, found->second), outcome));
  return outcome;
}

absl::Status Registration::Commit(Transaction& transaction, const Outbox& stream,
                                  const proto::Response& response) {
  std::string outcome = response.SerializeAsString();
  const std::lock_guard lock(mutex_);
  RETURN_IF_ERROR(CheckWanted(response.sequence()));
  if (&stream != stream_.get()) return Error(ECONNRESET, "the client has opened another stream");
  if (free_slots_.empty()) {
    if (slots_ == kMaxOutcomes) {
      return Error(ENOBUFS, "too many calls have followed one that the client still waits for");
    }
    free_slots_.push_back(slots_++);
  }
  const uint32_t slot = free_slots_.back();
  transaction.Put(Key(Table::kOutcomes, id_, slot), std::move(outcome));
  RETURN_IF_ERROR(transaction.Commit());
  free_slots_.pop_back();
  outcomes_.emplace(response.sequence(), slot);
  return absl::OkStatus();
}

bool Registration::EndIfSilent(absl::Duration since) {
  const std::lock_guard lock(mutex_);
  ended_ = ended_ || heard_at_ <= since;
  return ended_;
}

std::shared_ptr<Outbox> Registration::End(Transaction& transaction) {
  const std::lock_guard lock(mutex_);
  ended_ = true;
  for (uint32_t slot = 0; slot < slots_; ++slot) {
    transaction.Delete(Key(Table::kOutcomes, id_, slot));
  }
  return std::exchange(stream_, nullptr);
}

}  // namespace millrace::metad
