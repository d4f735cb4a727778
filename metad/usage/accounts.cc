#include "metad/usage/accounts.h"

#include <ranges>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"

namespace millrace::metad {

bool LiesUnder(const Account* account, const Account* top) {
  while (account != nullptr && account != top) account = account->above;
  return account != nullptr;
}

void AddUpwards(Account* account, const Usage& usage) {
  for (; account != nullptr; account = account->above) account->live += usage;
}

void MoveUnder(Account& account, Account* above) {
  if (account.above == above) return;
  AddUpwards(account.above, -account.live);
  account.above = LiesUnder(above, &account) ? nullptr : above;
  AddUpwards(account.above, account.live);
}

absl::StatusOr<Account*> Accounts::Find(InodeId id) {
  if (const auto known = accounts_.find(id); known != accounts_.end()) return &known->second;

  std::vector<Account> missing;  // From `id` upwards.
  absl::flat_hash_set<InodeId> passed;
  Account* above = nullptr;
  while (id && above == nullptr) {
    const std::string key = Key(Table::kAccounts, id);
    if (!passed.insert(id).second) return Damaged(key);
    proto::AccountRecord record;
    ASSIGN_OR_RETURN(const bool found, view_.Find(key, record));
    if (!found) break;
    const Usage total{.bytes = record.bytes(), .files = record.files()};
    missing.push_back({.id = id,
                       .terms = {.directory = InodeId(record.directory()),
                                 .parent = InodeId(record.parent()),
                                 .limit_bytes = record.limit_bytes(),
                                 .limit_files = record.limit_files()},
                       .stored = total,
                       .live = total});
    id = InodeId(record.parent());
    if (const auto known = accounts_.find(id); known != accounts_.end()) above = &known->second;
  }
  for (Account& account : missing | std::views::reverse) {
    account.above = above;
    above = &(accounts_[account.id] = account);
  }
  return above;
}

absl::StatusOr<Account*> Accounts::Open(InodeId id, const Terms& terms) {
  ASSIGN_OR_RETURN(Account* const above, Find(terms.parent));
  const auto [at, is_new] =
      accounts_.try_emplace(id, Account{.id = id, .terms = terms, .above = above});
  if (!is_new) return Damaged(Key(Table::kAccounts, id));
  return &at->second;
}

void Accounts::Trim() {
  if (accounts_.size() <= kept_ + kMaxIdle) return;
  for (auto& [id, account] : accounts_) {
    if (account.pins == 0 && (account.is_closed || account.live == account.stored)) continue;
    for (Account* at = &account; at != nullptr && !at->is_needed; at = at->above) {
      at->is_needed = true;
    }
  }
  absl::erase_if(accounts_,
                 [](auto& entry) { return !std::exchange(entry.second.is_needed, false); });
  kept_ = accounts_.size();
}

}  // namespace millrace::metad
