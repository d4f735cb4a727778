#include "metad/audit/usage.h"

#include <sys/stat.h>

#include <cstdint>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "common/error.h"
#include "metad/files/directory.h"

namespace millrace::metad {
namespace {

class UsageAuditor {
 public:
  UsageAuditor(const View& view, std::vector<std::string>& faults) : view_(view), faults_(faults) {}

  absl::Status Run();

 private:
  // An account's total and the sheets add to the sums. The inodes that count in it and the accounts
  // right below it take their parts off, so both should end at 0.
  struct Sums {
    uint64_t bytes = 0;
    uint64_t files = 0;
    proto::AccountRecord wanted;  // But for its totals. Empty if no directory has the entries id.
    bool has_record = false;
  };

  void Add(uint64_t account, uint64_t bytes, uint64_t files);
  void ReadInode(uint64_t id, const proto::InodeRecord& inode);
  void ReadAccount(uint64_t id, const proto::AccountRecord& account);
  void CheckWhatIsLeft();

  const View& view_;
  std::vector<std::string>& faults_;
  absl::flat_hash_map<uint64_t, Sums> sums_;
  // The names that each file says it has under each entries id, less those that it has.
  absl::flat_hash_map<std::pair<uint64_t, uint64_t>, int64_t> names_;
};

void UsageAuditor::Add(uint64_t account, uint64_t bytes, uint64_t files) {
  Sums& sums = sums_[account];
  sums.bytes += bytes;
  sums.files += files;
}

void UsageAuditor::ReadInode(uint64_t id, const proto::InodeRecord& inode) {
  const proto::Attr& attr = inode.attr();
  const bool counts = attr.nlink() > 0 && inode.manifest_in() == 0 && id != kRootInode.value();
  uint64_t account = counts ? ListedIn(inode).value() : 0;
  if (S_ISDIR(attr.mode())) {
    proto::AccountRecord& wanted = sums_[EntriesId(inode).value()].wanted;
    wanted.set_directory(id);
    wanted.set_parent(account);
    wanted.set_limit_bytes(inode.limit_bytes());
    wanted.set_limit_files(inode.limit_files());
  } else if (counts && attr.parent() != 0) {
    ++names_[{id, account}];
  } else if (counts) {
    account = inode.homes().empty() ? 0 : ListedIn(inode.homes(0)).value();
    for (const proto::InodeRecord::Home& home : inode.homes()) {
      names_[{id, ListedIn(home).value()}] += int64_t{home.further_names()} + 1;
    }
  }
  if (counts) Add(account, -attr.mapped_bytes(), -uint64_t{1});
}

void UsageAuditor::ReadAccount(uint64_t id, const proto::AccountRecord& account) {
  const auto bytes = static_cast<uint64_t>(account.bytes());
  const auto files = static_cast<uint64_t>(account.files());
  Add(id, bytes, files);
  Add(account.parent(), -bytes, -files);
  Sums& sums = sums_[id];
  sums.has_record = true;
  const proto::AccountRecord& wanted = sums.wanted;
  if (wanted.directory() == 0) {
    faults_.push_back(absl::StrCat("account ", id, " has outlived its directory"));
  } else if (account.directory() != wanted.directory() || account.parent() != wanted.parent() ||
             account.limit_bytes() != wanted.limit_bytes() ||
             account.limit_files() != wanted.limit_files()) {
    faults_.push_back(absl::StrCat("the account of directory ", wanted.directory(),
                                   " has the wrong place or limits"));
  }
}

void UsageAuditor::CheckWhatIsLeft() {
  for (const auto& [id, left] : sums_) {
    // Sheets may still name the account of a directory that has been freed.
    const uint64_t directory = left.wanted.directory();
    if (directory == 0) continue;
    if (!left.has_record) {
      faults_.push_back(absl::StrCat("directory ", directory, " has no account"));
    } else if (left.bytes != 0 || left.files != 0) {
      faults_.push_back(absl::StrCat("directory ", directory, " miscounts its usage by ",
                                     static_cast<int64_t>(left.bytes), " bytes and ",
                                     static_cast<int64_t>(left.files), " files"));
    }
  }
  for (const auto& [place, left] : names_) {
    if (left == 0) continue;
    faults_.push_back(absl::StrCat("inode ", place.first, " is wrong about where its names are"));
  }
}

absl::Status UsageAuditor::Run() {
  RETURN_IF_ERROR(view_.ForEach<proto::InodeRecord>(Table::kInodes,
                                                    [&](std::string_view key, const auto& inode) {
                                                      ReadInode(KeyNumber(key, 0), inode);
                                                      return absl::OkStatus();
                                                    }));
  RETURN_IF_ERROR(view_.ForEach<proto::EntryBucket>(
      Table::kEntries, [&](std::string_view key, const proto::EntryBucket& bucket) {
        for (const proto::EntryBucket::Entry& entry : bucket.entries()) {
          if (!S_ISDIR(entry.type())) --names_[{entry.inode(), KeyNumber(key, 0)}];
        }
        return absl::OkStatus();
      }));
  RETURN_IF_ERROR(view_.ForEach<proto::AccountRecord>(
      Table::kAccounts, [&](std::string_view key, const proto::AccountRecord& account) {
        ReadAccount(KeyNumber(key, 0), account);
        return absl::OkStatus();
      }));
  RETURN_IF_ERROR(view_.ForEach<proto::SheetRecord>(
      Table::kSheets, [&](std::string_view, const proto::SheetRecord& sheet) {
        for (const auto& line : sheet.lines()) Add(line.account(), line.bytes(), line.files());
        return absl::OkStatus();
      }));
  CheckWhatIsLeft();
  return absl::OkStatus();
}

}  // namespace

absl::Status AuditUsage(const View& view, std::vector<std::string>& faults) {
  proto::StoreHeader header;
  RETURN_IF_ERROR(view.Load(Key(Table::kSingles, Single::kHeader), header));
  // The next metad to open such a store counts it anew.
  if (header.usage_epoch() == 0 || header.usage_epoch() != header.epoch()) return absl::OkStatus();
  return UsageAuditor(view, faults).Run();
}

}  // namespace millrace::metad
