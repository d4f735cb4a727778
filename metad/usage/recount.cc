#include "metad/usage/recount.h"

#include <spdlog/spdlog.h>
#include <sys/stat.h>

#include <algorithm>
#include <map>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "metad/files/directory.h"
#include "metad/store/transaction.h"
#include "metad/usage/charges.h"

namespace millrace::metad {
namespace {

constexpr size_t kWritesPerBatch = 4096;

// Records that cannot be read are passed over: the audit reports them, and the rest must be served.
class Recounter {
 public:
  explicit Recounter(Store& store) : store_(store), view_(store.Snapshot()) {}

  absl::Status Run();

 private:
  using Home = proto::InodeRecord::Home;

  struct Tally {
    Terms terms;
    Usage total;
    uint64_t unsummed_children = 0;
  };

  absl::Status ForEachInode(absl::FunctionRef<absl::Status(proto::InodeRecord&)> visit);
  absl::Status ReadDirectory(const proto::InodeRecord& directory);
  bool MendPlaces(proto::InodeRecord& file) const;
  absl::Status CountInode(proto::InodeRecord& inode);
  void SumUp();
  absl::Status Add(std::string key, std::optional<std::string> value);
  absl::Status Flush();

  Store& store_;
  const std::unique_ptr<View> view_;
  absl::flat_hash_map<InodeId, Tally> tallies_;
  // For each file, a home for each of its names whose entries id is not its directory's inode.
  absl::flat_hash_map<uint64_t, std::vector<Home>> restored_names_;
  Batch writes_;
};

absl::Status Recounter::ForEachInode(absl::FunctionRef<absl::Status(proto::InodeRecord&)> visit) {
  proto::InodeRecord record;
  return view_->Scan(
      Key(Table::kInodes), KeyAfter(Key(Table::kInodes)),
      [&](std::string_view key, std::string_view value) -> absl::StatusOr<bool> {
        if (record.ParseFromString(value) && record.attr().inode() == KeyNumber(key, 0)) {
          RETURN_IF_ERROR(visit(record));
        }
        return true;
      });
}

absl::Status Recounter::ReadDirectory(const proto::InodeRecord& directory) {
  if (!S_ISDIR(directory.attr().mode())) return absl::OkStatus();
  tallies_[EntriesId(directory)].terms = TermsOf(directory);
  const Home home = HomeIn(directory);
  if (home.listed_in() == 0) return absl::OkStatus();
  const std::string first = Key(Table::kEntries, EntriesId(directory));
  return view_->Scan(first, KeyAfter(first), [&](std::string_view, std::string_view value) {
    proto::EntryBucket bucket;
    if (!bucket.ParseFromString(value)) return true;
    for (const proto::EntryBucket::Entry& entry : bucket.entries()) {
      if (!S_ISDIR(entry.type())) restored_names_[entry.inode()].push_back(home);
    }
    return true;
  });
}

// A metad that keeps no usage notes only the directories of a file's names, and not their entries
// ids. Returns whether the record has changed.
bool Recounter::MendPlaces(proto::InodeRecord& file) const {
  const auto found = restored_names_.find(file.attr().inode());
  const std::span<const Home> restored =
      found == restored_names_.end() ? std::span<const Home>() : found->second;
  if (file.attr().parent() != 0) {
    const uint64_t listed_in = restored.empty() ? 0 : restored.front().listed_in();
    if (file.listed_in() == listed_in) return false;
    file.set_listed_in(listed_in);
    return true;
  }

  using Names = std::map<std::pair<uint64_t, uint64_t>, int64_t>;  // By directory and entries id.
  Names noted;
  Names real;
  for (const Home& home : file.homes()) {
    noted[{home.directory(), home.listed_in()}] += int64_t{home.further_names()} + 1;
    real[{home.directory(), 0}] += int64_t{home.further_names()} + 1;
  }
  for (const Home& home : restored) {
    --real[{home.directory(), 0}];
    ++real[{home.directory(), home.listed_in()}];
  }
  std::erase_if(real, [](const auto& place) { return place.second <= 0; });
  if (real == noted) return false;
  file.clear_homes();
  for (const auto& [place, names] : real) {
    Home& home = *file.add_homes();
    home.set_directory(place.first);
    home.set_listed_in(place.second);
    home.set_further_names(names - 1);
  }
  return true;
}

absl::Status Recounter::CountInode(proto::InodeRecord& inode) {
  const proto::Attr& attr = inode.attr();
  if (!S_ISDIR(attr.mode()) && attr.nlink() > 0 && inode.manifest_in() == 0 && MendPlaces(inode)) {
    RETURN_IF_ERROR(Add(Key(Table::kInodes, attr.inode()), inode.SerializeAsString()));
  }
  const Charge charge = ChargeOf(inode);
  if (const auto tally = tallies_.find(charge.account); tally != tallies_.end()) {
    tally->second.total += charge.usage;
    if (S_ISDIR(attr.mode())) ++tally->second.unsummed_children;
  }
  return absl::OkStatus();
}

void Recounter::SumUp() {
  std::vector<const Tally*> ready;
  for (const auto& [id, tally] : tallies_) {
    if (tally.unsummed_children == 0) ready.push_back(&tally);
  }
  while (!ready.empty()) {
    const Tally& child = *ready.back();
    ready.pop_back();
    const auto parent = tallies_.find(child.terms.parent);
    if (parent == tallies_.end()) continue;
    parent->second.total += child.total;
    if (--parent->second.unsummed_children == 0) ready.push_back(&parent->second);
  }
}

absl::Status Recounter::Add(std::string key, std::optional<std::string> value) {
  writes_.push_back({.key = std::move(key), .value = std::move(value)});
  if (writes_.size() < kWritesPerBatch) return absl::OkStatus();
  RETURN_IF_ERROR(Flush());
  return store_.syncer().SyncNow();  // A shared journal keeps in memory what is not synced.
}

absl::Status Recounter::Flush() {
  Transaction transaction(store_);
  for (Write& write : std::exchange(writes_, {})) {
    if (write.value) {
      transaction.Put(std::move(write.key), *std::move(write.value));
    } else {
      transaction.Delete(std::move(write.key));
    }
  }
  return transaction.Commit();
}

absl::Status Recounter::Run() {
  const auto drop = [&](std::string_view key, std::string_view) -> absl::StatusOr<bool> {
    RETURN_IF_ERROR(Add(std::string(key), std::nullopt));
    return true;
  };
  for (const Table table : {Table::kAccounts, Table::kSheets}) {
    RETURN_IF_ERROR(view_->Scan(Key(table), KeyAfter(Key(table)), drop));
  }
  RETURN_IF_ERROR(ForEachInode([&](proto::InodeRecord& inode) { return ReadDirectory(inode); }));
  RETURN_IF_ERROR(ForEachInode([&](proto::InodeRecord& inode) { return CountInode(inode); }));
  SumUp();
  for (const auto& [id, tally] : tallies_) {
    RETURN_IF_ERROR(
        Add(Key(Table::kAccounts, id), RecordOf(tally.terms, tally.total).SerializeAsString()));
  }
  return Flush();
}

}  // namespace

absl::Status Recount(Store& store) {
  if (store.inode_count() > 1) {
    spdlog::info("counting the usage of {} inodes before serving", store.inode_count());
  }
  return Recounter(store).Run();
}

}  // namespace millrace::metad
