#include "metad/admin/backup.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <fstream>
#include <map>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "common/checksum.h"
#include "common/error.h"
#include "common/ids.h"
#include "common/limits.h"
#include "common/text.h"

namespace millrace::metad {
namespace {

constexpr std::string_view kMagic = "millrace backup\n";
constexpr size_t kPieceBytes = kMiB;

struct PieceHeader {
  uint64_t length = 0;
  uint64_t checksum = 0;  // Continued from that of the piece before.
};

// No metad gives out ids of one kind faster than this. The hour allows for clocks that differ.
constexpr uint64_t kIdsPerSecond = 1 << 18;
constexpr uint64_t kSlackSeconds = 3600;
constexpr uint64_t kMostStarts = 1 << 16;

bool OutlivesRestore(std::string_view key) {
  constexpr std::array kDropped = {Table::kAllocations, Table::kClients, Table::kLocks,
                                   Table::kMoves,       Table::kOrders,  Table::kOutcomes};
  return !key.empty() && key != Key(Table::kSingles, Single::kJournalMark) &&
         std::ranges::count(kDropped, static_cast<Table>(key.front())) == 0;
}

// The records that a restore changes.
class Counters {
 public:
  // Whether the record is one of them.
  absl::StatusOr<bool> Take(std::string_view key, std::string_view value) {
    google::protobuf::MessageLite* record = nullptr;
    if (key == Key(Table::kSingles, Single::kHeader)) record = &header_;
    if (key == Key(Table::kSingles, Single::kInodeLimit)) record = &inode_limit_;
    if (key == Key(Table::kSingles, Single::kLastClient)) record = &last_client_;
    if (key == Key(Table::kSingles, Single::kBlobTotals)) record = &totals_;
    if (key.front() == static_cast<char>(Table::kTargets)) record = &targets_[KeyNumber(key, 0)];
    if (record != nullptr && !record->ParseFromString(value)) return Damaged(key);
    return record != nullptr;
  }

  Batch Advance(int64_t then, int64_t now) && {
    const int64_t age = absl::ToInt64Seconds(absl::Nanoseconds(now) - absl::Nanoseconds(then));
    const uint64_t seconds = std::max<int64_t>(age, 0) + 1 + kSlackSeconds;
    const uint64_t jump = std::min(seconds * kIdsPerSecond, kMaxLocalId);
    inode_limit_.set_value(inode_limit_.value() + static_cast<int64_t>(jump));
    last_client_.set_value(last_client_.value() + static_cast<int64_t>(jump));
    totals_.set_last_id(totals_.last_id() + jump);
    header_.set_epoch(header_.epoch() + std::min(seconds, kMostStarts));
    header_.clear_boot();
    header_.set_restored(true);
    const uint32_t last_target = targets_.empty() ? 0 : targets_.rbegin()->first;
    header_.set_least_target(std::max(header_.least_target(), last_target) +
                             std::min<uint64_t>(seconds, UINT32_MAX / 4));  // One a second.
    Batch batch = {{Key(Table::kSingles, Single::kHeader), header_.SerializeAsString()},
                   {Key(Table::kSingles, Single::kInodeLimit), inode_limit_.SerializeAsString()},
                   {Key(Table::kSingles, Single::kLastClient), last_client_.SerializeAsString()},
                   {Key(Table::kSingles, Single::kBlobTotals), totals_.SerializeAsString()}};
    for (auto& [id, target] : targets_) {
      target.clear_to_trust();
      batch.push_back({Key(Table::kTargets, id), target.SerializeAsString()});
    }
    return batch;
  }

 private:
  proto::StoreHeader header_;
  proto::Counter inode_limit_;
  proto::Counter last_client_;
  proto::BlobTotals totals_;
  std::map<uint32_t, proto::TargetRecord> targets_;
};

}  // namespace

absl::Status WriteBackup(const View& view, const proto::BackupPiece::Head& head,
                         absl::FunctionRef<absl::Status(std::string)> write) {
  proto::BackupPiece piece;
  PieceHeader header;
  const auto flush = [&] {
    const std::string bytes = piece.SerializeAsString();
    piece.Clear();
    header = {.length = bytes.size(), .checksum = Fingerprint64(header.checksum, bytes)};
    return write(absl::StrCat(
        std::string_view(reinterpret_cast<const char*>(&header), sizeof header), bytes));
  };
  RETURN_IF_ERROR(write(std::string(kMagic)));
  *piece.mutable_head() = head;
  uint64_t pairs = 0;
  size_t bytes = 0;
  RETURN_IF_ERROR(view.Scan(
      "", "\xff", [&](std::string_view key, std::string_view value) -> absl::StatusOr<bool> {
        proto::BackupPiece::Pair& pair = *piece.add_pairs();
        pair.set_key(key);
        pair.set_value(value);
        ++pairs;
        bytes += key.size() + value.size();
        if (bytes < kPieceBytes) return true;
        bytes = 0;
        if (absl::Status sent = flush(); !sent.ok()) return sent;
        return true;
      }));
  piece.set_total_pairs(pairs);
  return flush();
}

absl::StatusOr<Batch> SkipPossibleIds(const View& view, int64_t then, int64_t now) {
  Counters counters;
  const auto take = [&](std::string_view key, std::string_view value) -> absl::StatusOr<bool> {
    RETURN_IF_ERROR(counters.Take(key, value).status());
    return true;
  };
  for (const Table table : {Table::kSingles, Table::kTargets}) {
    RETURN_IF_ERROR(view.Scan(Key(table), KeyAfter(Key(table)), take));
  }
  return std::move(counters).Advance(then, now);
}

absl::Status BackupFile::Read(absl::FunctionRef<absl::Status(proto::BackupPiece&)> visit) const {
  const std::string name = Quote(path_.native());
  std::ifstream file(path_, std::ios::binary);
  if (!file) return SystemError("cannot open " + name);
  std::string bytes;
  const auto read = [&](size_t count) {
    bytes.resize(count);
    return !file.read(bytes.data(), static_cast<std::streamsize>(count)).fail();
  };
  if (!read(kMagic.size()) || bytes != kMagic)
    return Error(EINVAL, name + " is not a backup of metad");

  uint64_t pairs = 0;
  for (PieceHeader header; read(sizeof header);) {
    const uint64_t before = header.checksum;
    std::memcpy(&header, bytes.data(), sizeof header);
    proto::BackupPiece piece;
    if (header.length > 2 * kMaxMessageBytes || !read(header.length) ||
        Fingerprint64(before, bytes) != header.checksum || !piece.ParseFromString(bytes))
      break;
    pairs += piece.pairs_size();
    RETURN_IF_ERROR(visit(piece));
    if (piece.has_total_pairs() && piece.total_pairs() == pairs) return absl::OkStatus();
  }
  return Error(EBADMSG, name + " is damaged or cut short");
}

absl::StatusOr<BackupFile> BackupFile::Open(const std::filesystem::path& path) {
  BackupFile backup;
  backup.path_ = path;
  RETURN_IF_ERROR(backup.Read([&](proto::BackupPiece& piece) {
    if (piece.has_head()) backup.head_ = piece.head();
    return absl::OkStatus();
  }));
  return backup;
}

absl::Status BackupFile::CheckFormat() const {
  if (head_.format() <= kFormat) return absl::OkStatus();
  return Error(ENOTSUP, absl::StrCat(Quote(path_.native()), " has format ", head_.format(),
                                     ", which is newer than this program's ", kFormat,
                                     ": upgrade Millrace"));
}

absl::Status BackupFile::Restore(Journal& journal, int64_t now) const {
  Counters counters;
  RETURN_IF_ERROR(Read([&](proto::BackupPiece& piece) -> absl::Status {
    Batch batch;
    for (proto::BackupPiece::Pair& pair : *piece.mutable_pairs()) {
      if (!OutlivesRestore(pair.key())) continue;
      ASSIGN_OR_RETURN(const bool is_counter, counters.Take(pair.key(), pair.value()));
      if (!is_counter)
        batch.push_back({std::move(*pair.mutable_key()), std::move(*pair.mutable_value())});
    }
    return journal.Append(batch);
  }));
  Batch last = std::move(counters).Advance(head_.time(), now);
  proto::Counter time;
  time.set_value(head_.time());
  last.push_back({Key(Table::kSingles, Single::kLastBackup), time.SerializeAsString()});
  RETURN_IF_ERROR(journal.Append(last));
  return journal.Sync();
}

absl::Status BackupFile::Copy(Journal& journal) const {
  RETURN_IF_ERROR(Read([&](proto::BackupPiece& piece) {
    Batch batch;
    for (proto::BackupPiece::Pair& pair : *piece.mutable_pairs()) {
      batch.push_back({std::move(*pair.mutable_key()), std::move(*pair.mutable_value())});
    }
    return journal.Append(batch);
  }));
  return journal.Sync();
}

}  // namespace millrace::metad
