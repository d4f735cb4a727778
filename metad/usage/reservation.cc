#include "metad/usage/reservation.h"

#include <sys/stat.h>

#include <algorithm>
#include <ranges>
#include <utility>

#include "metad/files/directory.h"

namespace millrace::metad {

Reservation::~Reservation() {
  if (!is_pending_) return;
  const std::scoped_lock lock(ledger_.mutex_);
  Undo();
}

void Reservation::Enter(const Charge& charge, bool is_exempt) {
  if (!charge.account) return;
  if (!entries_.empty() && entries_.back().charge.account == charge.account &&
      entries_.back().is_exempt == is_exempt) {
    entries_.back().charge.usage += charge.usage;
  } else {
    entries_.push_back({.charge = charge, .is_exempt = is_exempt});
  }
}

void Reservation::NoteMade(const proto::InodeRecord& inode) {
  Enter(ChargeOf(inode));
  if (S_ISDIR(inode.attr().mode())) {
    openings_.push_back({.id = EntriesId(inode), .terms = TermsOf(inode)});
  }
}

void Reservation::Note(const Inode& inode) {
  if (inode.is_new()) return NoteMade(inode.record());
  const proto::InodeRecord& before = inode.before();
  const proto::InodeRecord& after = inode.record();
  const bool is_directory = S_ISDIR(before.attr().mode());
  if (inode.is_deleted() && is_directory) closing_ = EntriesId(before);
  if (inode.is_deleted() || &before == &after) return;  // What is deleted had no name.

  if (const Charge was = ChargeOf(before), is = ChargeOf(after); was != is) {
    // Removing a name must always work, even if the file then counts in a tree that is full.
    const bool is_exempt =
        !is_directory && is.account && after.attr().nlink() < before.attr().nlink();
    Enter({.account = was.account, .usage = -was.usage}, is_exempt);
    Enter(is, is_exempt);
  }
  if (is_directory &&
      (EntriesId(before) != EntriesId(after) || TermsOf(before) != TermsOf(after))) {
    amendments_.push_back(
        {.id = EntriesId(after), .former_id = EntriesId(before), .terms = TermsOf(after)});
  }
}

absl::Status Reservation::Make(Transaction& transaction) {
  for (const Inode& inode : transaction.inodes()) Note(inode);
  if (!amendments_.empty() || closing_) {
    rewriting_ = std::unique_lock(ledger_.rewrite_mutex_);
  } else if (entries_.empty() && openings_.empty()) {
    return absl::OkStatus();
  }

  std::unique_lock lock(ledger_.mutex_);
  is_pending_ = true;
  absl::Status status = Apply();
  for (const auto& [directory, tree] : watched_) {
    if (!status.ok()) break;
    const Ledger::Balance before{.terms = tree.account->terms, .used = tree.before};
    const Usage growth = tree.account->live + -tree.before;
    if (before.HasRoomFor(growth)) continue;
    Undo();
    lock.unlock();
    return ledger_.CheckRoom(before, growth);
  }
  if (!status.ok()) {
    Undo();
    return status;
  }
  sheet_ = ledger_.TakeSheet(entries_.empty() ? InodeId() : entries_.front().charge.account);
  next_sheet_ = sheet_ ? *sheet_ : Ledger::Sheet{.serial = ++ledger_.last_serial_};
  lock.unlock();

  WriteRecords(transaction);
  transaction.OnCommit([this] {
    const std::scoped_lock committed(ledger_.mutex_);
    if (closed_ != nullptr) closed_->is_closed = true;
    if (sheet_ || !next_sheet_.charges.empty()) ledger_.Shelve(std::move(next_sheet_));
    Release();
  });
  return absl::OkStatus();
}

absl::Status Reservation::Apply() {
  for (Opening& opening : openings_) {
    ASSIGN_OR_RETURN(opening.account, ledger_.accounts_.Open(opening.id, opening.terms));
    ++opening.account->pins;
  }
  if (closing_) {
    ASSIGN_OR_RETURN(closed_, ledger_.accounts_.Find(closing_));
  }
  RETURN_IF_ERROR(Count(/*exempt_ones=*/true));
  RETURN_IF_ERROR(WatchGrowth());
  for (Amendment& amendment : amendments_) RETURN_IF_ERROR(Amend(amendment));
  return Count(/*exempt_ones=*/false);
}

absl::Status Reservation::Count(bool exempt_ones) {
  for (Entry& entry : entries_) {
    if (entry.is_exempt != exempt_ones) continue;
    ASSIGN_OR_RETURN(entry.account, ledger_.accounts_.Find(entry.charge.account));
    if (entry.account != nullptr) ++entry.account->pins;
    AddUpwards(entry.account, entry.charge.usage);
  }
  return absl::OkStatus();
}

absl::Status Reservation::WatchAbove(InodeId account) {
  ASSIGN_OR_RETURN(const Account* at, ledger_.accounts_.Find(account));
  for (; at != nullptr; at = at->above) {
    if (!at->terms.is_limited()) continue;
    watched_.try_emplace(at->terms.directory, Watch{.account = at, .before = at->live});
  }
  return absl::OkStatus();
}

absl::Status Reservation::WatchGrowth() {
  for (const Amendment& amendment : amendments_) {
    RETURN_IF_ERROR(WatchAbove(amendment.terms.parent));
    if (amendment.id == amendment.former_id) continue;
    ASSIGN_OR_RETURN(const Account* const account, ledger_.accounts_.Find(amendment.id));
    ASSIGN_OR_RETURN(const Account* const former, ledger_.accounts_.Find(amendment.former_id));
    if (account == nullptr || former == nullptr) continue;
    watched_[amendment.terms.directory] = {.account = account, .before = former->live};
  }
  for (const Entry& entry : entries_) {
    const Usage& usage = entry.charge.usage;
    if (usage.bytes > 0 || usage.files > 0) RETURN_IF_ERROR(WatchAbove(entry.charge.account));
  }
  return absl::OkStatus();
}

absl::Status Reservation::Amend(Amendment& amendment) {
  ASSIGN_OR_RETURN(Account* const account, ledger_.accounts_.Find(amendment.id));
  if (account == nullptr) return Damaged(Key(Table::kAccounts, amendment.id));
  ASSIGN_OR_RETURN(Account* const above, ledger_.accounts_.Find(amendment.terms.parent));
  amendment.account = account;
  amendment.former_above = account->above;
  amendment.former_terms = std::exchange(account->terms, amendment.terms);
  MoveUnder(*account, above);
  return absl::OkStatus();
}

void Reservation::WriteRecords(Transaction& transaction) {
  Charges& charges = next_sheet_.charges;
  for (const Entry& entry : entries_) charges.push_back(entry.charge);
  for (const Opening& opening : openings_) {
    transaction.Put(Key(Table::kAccounts, opening.id), RecordOf(opening.terms, {}));
  }
  for (const Amendment& amendment : amendments_) {
    const Usage& stored = amendment.account->stored;
    transaction.Put(Key(Table::kAccounts, amendment.id), RecordOf(amendment.terms, stored));
    charges.push_back({.account = amendment.former_terms.parent, .usage = -stored});
    charges.push_back({.account = amendment.terms.parent, .usage = stored});
  }
  if (closing_) transaction.Delete(Key(Table::kAccounts, closing_));

  Coalesce(charges);
  if (sheet_ ? charges == sheet_->charges : charges.empty()) return;
  proto::SheetRecord record;
  for (const Charge& charge : charges) {
    proto::SheetRecord::Line& line = *record.add_lines();
    line.set_account(charge.account.value());
    line.set_bytes(charge.usage.bytes);
    line.set_files(charge.usage.files);
  }
  transaction.Put(Key(Table::kSheets, next_sheet_.serial), record);
}

void Reservation::Undo() {
  for (const Entry& entry : entries_) AddUpwards(entry.account, -entry.charge.usage);
  for (const Amendment& amendment : amendments_ | std::views::reverse) {
    if (amendment.account == nullptr) continue;
    amendment.account->terms = amendment.former_terms;
    MoveUnder(*amendment.account, amendment.former_above);
  }
  if (sheet_) ledger_.Shelve(*std::move(sheet_));
  Release();
}

void Reservation::Release() {
  for (const Entry& entry : entries_) {
    if (entry.account != nullptr) --entry.account->pins;
  }
  for (const Opening& opening : openings_) {
    if (opening.account != nullptr) --opening.account->pins;
  }
  if (rewriting_) rewriting_.unlock();
  is_pending_ = false;
}

}  // namespace millrace::metad
