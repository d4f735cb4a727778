#include "stored/control/journal_guard.h"

#include <algorithm>

#include "common/error.h"

namespace millrace::stored {

JournalGuard::JournalGuard(Store& store, Complaints& complaints)
    : store_(store), complaints_(complaints), saved_(store.membership()), membership_(saved_) {
  if (membership_.metad_went_back) Complain();
}

void JournalGuard::Complain() {
  complaints_.Raise(Topic::kMetadWentBack,
                    "metad's journal went back in time, so this target deletes nothing. If metad "
                    "now has the right data, run `millrace fsck --repair`");
}

Membership JournalGuard::membership() const {
  const std::scoped_lock lock(mutex_);
  return membership_;
}

void JournalGuard::SetTarget(TargetId target) {
  const std::scoped_lock lock(mutex_);
  membership_.target = target;
}

void JournalGuard::Observe(const Membership& before, uint64_t journal_position) {
  const std::scoped_lock lock(mutex_);
  membership_.journal_position = std::max(membership_.journal_position, journal_position);
  if (journal_position < before.journal_position) {
    membership_.metad_went_back = true;
    Complain();
  }
}

void JournalGuard::Trust(uint64_t journal_position) {
  const std::scoped_lock lock(mutex_);
  membership_ = {.target = membership_.target, .journal_position = journal_position};
  complaints_.Withdraw(Topic::kMetadWentBack);
}

bool JournalGuard::HasSavedTrustIn(uint64_t journal_position) const {
  const std::scoped_lock lock(mutex_);
  return !saved_.metad_went_back && saved_.journal_position <= journal_position;
}

absl::Status JournalGuard::Save() {
  const std::scoped_lock lock(save_mutex_);
  const Membership current = membership();
  if (current != saved_) RETURN_IF_ERROR(store_.Save(current));
  const std::scoped_lock both(mutex_);
  saved_ = current;
  return absl::OkStatus();
}

absl::Status JournalGuard::CheckMayDelete() {
  RETURN_IF_ERROR(Save());
  if (membership().metad_went_back) return Error(EPERM, "metad's journal went back in time");
  return absl::OkStatus();
}

absl::Status JournalGuard::Delete(std::span<const DeleteOrder> orders) {
  if (orders.empty()) return absl::OkStatus();
  RETURN_IF_ERROR(CheckMayDelete());
  absl::Status status = store_.Delete(orders);
  if (status.ok()) {
    complaints_.Withdraw(Topic::kOrder);
  } else {
    complaints_.Raise(Topic::kOrder, std::string(WithContext(status, "cannot delete").message()));
  }
  return status;
}

}  // namespace millrace::stored
