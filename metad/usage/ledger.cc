#include "metad/usage/ledger.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "common/text.h"
#include "metad/store/transaction.h"
#include "metad/trees/ancestry.h"
#include "metad/usage/recount.h"

namespace millrace::metad {
namespace {

constexpr size_t kChargesPerSheet = 8;  // Each call writes its whole sheet.
constexpr size_t kOpenSheets = 64;
constexpr size_t kChargesPerPosting = 1024;
constexpr int kPostingsPerRound = 16;

bool Exceeds(int64_t total, uint64_t limit) { return limit != 0 && std::cmp_greater(total, limit); }

}  // namespace

absl::Status Ledger::Load() {
  if (store_.is_usage_kept()) {
    const absl::Status read = ReadSheets();
    if (read.ok()) return read;
    spdlog::warn("cannot load the usage of directories: {}", read.message());
    RETURN_IF_ERROR(store_.SetUsageKept(false));
    const std::scoped_lock lock(mutex_);
    accounts_.Clear();
    open_sheets_.clear();
    full_sheets_.clear();
  }
  RETURN_IF_ERROR(Recount(store_));
  return store_.SetUsageKept(true);
}

absl::Status Ledger::ReadSheets() {
  const std::scoped_lock lock(mutex_);
  return store_.latest().ForEach<proto::SheetRecord>(
      Table::kSheets, [&](std::string_view key, const proto::SheetRecord& record) -> absl::Status {
        Sheet sheet{.serial = KeyNumber(key, 0)};
        for (const proto::SheetRecord::Line& line : record.lines()) {
          const Charge charge{.account = InodeId(line.account()),
                              .usage = {.bytes = line.bytes(), .files = line.files()}};
          ASSIGN_OR_RETURN(Account* const account, accounts_.Find(charge.account));
          AddUpwards(account, charge.usage);
          sheet.charges.push_back(charge);
        }
        last_serial_ = sheet.serial;
        Shelve(std::move(sheet));
        return absl::OkStatus();
      });
}

// A busy directory keeps to one sheet, which so stays short and is not replaced.
std::optional<Ledger::Sheet> Ledger::TakeSheet(InodeId account) {
  auto found = std::ranges::find_if(open_sheets_, [&](const Sheet& sheet) {
    return std::ranges::find(sheet.charges, account, &Charge::account) != sheet.charges.end();
  });
  if (found == open_sheets_.end()) {
    if (open_sheets_.size() < kOpenSheets) return std::nullopt;
    --found;
  }
  std::swap(*found, open_sheets_.back());
  Sheet sheet = std::move(open_sheets_.back());
  open_sheets_.pop_back();
  return sheet;
}

void Ledger::Shelve(Sheet sheet) {
  if (sheet.charges.size() < kChargesPerSheet) {
    open_sheets_.push_back(std::move(sheet));
  } else {
    full_sheets_.push_back(std::move(sheet));
  }
}

absl::StatusOr<bool> Ledger::Post() {
  for (int batch = 0; batch < kPostingsPerRound; ++batch) {
    if (absl::StatusOr<bool> more = PostBatch(); !more.value_or(false)) return more;
  }
  return true;
}

absl::StatusOr<bool> Ledger::PostBatch() {
  const std::scoped_lock rewriting(rewrite_mutex_);
  std::unique_lock lock(mutex_);
  accounts_.Trim();
  std::vector<Sheet> sheets = std::exchange(open_sheets_, {});
  for (size_t charges = 0; charges < kChargesPerPosting && !full_sheets_.empty();) {
    charges += sheets.emplace_back(std::move(full_sheets_.front())).charges.size();
    full_sheets_.pop_front();
  }
  if (sheets.empty()) return false;
  lock.unlock();
  const absl::Status written = Write(sheets);
  lock.lock();
  if (written.ok()) return !full_sheets_.empty();
  for (Sheet& sheet : sheets) Shelve(std::move(sheet));
  return written;
}

absl::Status Ledger::Write(const std::vector<Sheet>& sheets) {
  Transaction transaction(store_);
  Charges charges;
  for (const Sheet& sheet : sheets) {
    charges.insert(charges.end(), sheet.charges.begin(), sheet.charges.end());
    transaction.Delete(Key(Table::kSheets, sheet.serial));
  }
  Coalesce(charges);

  absl::flat_hash_map<Account*, Usage> sums;
  for (const Charge& charge : charges) {
    std::unique_lock lock(mutex_);
    ASSIGN_OR_RETURN(Account* const account, accounts_.Find(charge.account));
    lock.unlock();
    for (Account* at = account; at != nullptr; at = at->above) sums[at] += charge.usage;
  }
  for (const auto& [account, sum] : sums) {
    if (account->is_closed || sum == Usage()) continue;
    transaction.Put(Key(Table::kAccounts, account->id),
                    RecordOf(account->terms, account->stored + sum));
  }
  RETURN_IF_ERROR(transaction.Commit());
  const std::scoped_lock lock(mutex_);
  for (const auto& [account, sum] : sums) account->stored += sum;
  return absl::OkStatus();
}

absl::StatusOr<Usage> Ledger::UsageOf(InodeId account) {
  const std::scoped_lock lock(mutex_);
  ASSIGN_OR_RETURN(const Account* const found, accounts_.Find(account));
  if (found == nullptr) return Damaged(Key(Table::kAccounts, account));
  return found->live;
}

absl::StatusOr<std::vector<Ledger::Balance>> Ledger::LimitsOn(
    InodeId account, std::initializer_list<InodeId> unless_holding) {
  const std::scoped_lock lock(mutex_);
  std::vector<Balance> trees;
  ASSIGN_OR_RETURN(const Account* at, accounts_.Find(account));
  for (; at != nullptr; at = at->above) {
    if (!at->terms.is_limited()) continue;
    for (const InodeId id : unless_holding) {
      ASSIGN_OR_RETURN(const Account* const other, accounts_.Find(id));
      if (LiesUnder(other, at)) return trees;
    }
    trees.push_back({.terms = at->terms, .used = at->live});
  }
  return trees;
}

bool Ledger::Balance::HasRoomFor(const Usage& growth) const {
  const Usage total = used + growth;
  return !(growth.bytes > 0 && Exceeds(total.bytes, terms.limit_bytes)) &&
         !(growth.files > 0 && Exceeds(total.files, terms.limit_files));
}

absl::Status Ledger::CheckRoom(const Balance& tree, const Usage& growth) const {
  if (tree.HasRoomFor(growth)) return absl::OkStatus();
  const uint64_t files = tree.terms.limit_files;
  const std::string limit = tree.HasRoomFor({.bytes = growth.bytes})
                                ? absl::StrCat(files, files == 1 ? " file" : " files")
                                : FormatSize(tree.terms.limit_bytes);
  return Error(EDQUOT, absl::StrCat("that would exceed the quota of ", limit, " on ",
                                    Quote(DescribePath(store_.latest(), tree.terms.directory)),
                                    ": delete something there, or have the quota raised"));
}

}  // namespace millrace::metad
