#include "metad/targets/move_table.h"

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>

#include "common/error.h"
#include "common/stripes.h"
#include "metad/targets/redundancy.h"
#include "metad/targets/stored_blob.h"

namespace millrace::metad {
namespace {

BadCopies RewrittenBy(const Move& move) {
  BadCopies copies;
  for (const proto::ChunkCopy& copy : move.record.rewrite())
    copies.emplace(copy.chunk(), copy.target());
  return copies;
}

}  // namespace

Move Move::Of(proto::BlobRecord from, proto::MoveRecord record) {
  Move move{.from = std::move(from), .record = std::move(record)};
  const proto::BlobRecord& to = move.record.to();
  const bool keeps_columns =
      Stripes::Of(move.from) == Stripes::Of(to) && ColumnCount(move.from) == ColumnCount(to);
  for (uint32_t column = 0; column < ColumnCount(to); ++column) {
    for (const uint32_t target : TargetsOfColumn(to, column)) {
      if (keeps_columns && std::ranges::count(TargetsOfColumn(move.from, column), target) != 0)
        continue;
      move.incoming[target] += LoadOfColumn(to, column).bytes;
    }
  }
  for (const auto& [chunk, target] : RewrittenBy(move))
    move.incoming[target] += Stripes::Of(to).LengthOf(chunk);
  for (const auto& [target, bytes] : move.incoming) move.bytes += bytes;
  return move;
}

bool Move::Converts() const {
  const proto::BlobRecord& to = record.to();
  return Stripes::Of(from) != Stripes::Of(to) || from.copies() != to.copies() ||
         from.targets_size() != to.targets_size();
}

absl::Status MoveTable::Load() {
  const View& view = store_.latest();
  RETURN_IF_ERROR(
      view.ForEach<proto::Layout>(Table::kConversions, [&](std::string_view, const proto::Layout&) {
        ++conversions_;
        return absl::OkStatus();
      }));
  return view.ForEach<proto::MoveRecord>(
      Table::kMoves, [&](std::string_view key, const proto::MoveRecord& record) {
        const BlobId id(KeyNumber(key, 0));
        proto::StoredBlob blob;
        if (!FindBlob(view, id, blob).value_or(false) || !IsWellFormed(record.to()))
          return Damaged(key);
        moves_[id] = Move::Of(blob.record(), record);
        return absl::OkStatus();
      });
}

void MoveTable::Begin(Transaction& transaction, proto::StoredBlob blob, Move move) {
  transaction.LockBlobs();
  const BlobId id(blob.record().id());
  blob.set_last_generation(LastGeneration(blob) + 1);
  move.record.mutable_to()->set_generation(blob.last_generation());
  transaction.Put(Key(Table::kBlobs, id), blob);
  transaction.Put(Key(Table::kMoves, id), move.record);
  transaction.OnCommit([this, id, move = std::move(move)] { moves_[id] = move; });
}

void MoveTable::End(Transaction& transaction, BlobId blob) {
  transaction.Delete(Key(Table::kMoves, blob));
  transaction.OnCommit([this, blob] { moves_.erase(blob); });
}

absl::Status MoveTable::Swap(Transaction& transaction, const Move& move) {
  const BlobId id(move.from.id());
  const proto::BlobRecord& to = move.record.to();
  proto::StoredBlob blob;
  ASSIGN_OR_RETURN(const bool found, FindBlob(transaction.view(), id, blob));
  if (!found || blob.record().generation() != move.from.generation())
    return Damaged(Key(Table::kMoves, id));
  Replace(transaction, blob, to);
  orders_.PushAllBut(transaction, move.from, to.generation(), to);
  census_.NoteMoved(transaction, move.from, to, RewrittenBy(move));
  End(transaction, id);
  return absl::OkStatus();
}

void MoveTable::Replace(Transaction& transaction, proto::StoredBlob& blob,
                        proto::BlobRecord record) {
  const BlobId id(blob.record().id());
  const bool was_sparse = IsSparsePack(blob);
  NoteLeft(transaction, blob.record());
  if (blob.record().has_tier() && !record.has_tier()) {
    blob.clear_home();
    blob.clear_policy();  // Its idle time starts anew.
  }
  record.set_plain_size(blob.record().plain_size());
  *blob.mutable_record() = std::move(record);
  packs_.NoteChanged(transaction, id, was_sparse, IsSparsePack(blob));
  transaction.Put(Key(Table::kBlobs, id), blob);
}

void MoveTable::NoteLeft(Transaction& transaction, const proto::BlobRecord& record) {
  if (!record.has_tier()) return;
  transaction.Put(Key(Table::kRecounts, record.tier().object()), std::string());
  transaction.OnCommit([this] { ++departures_; });
}

void MoveTable::CallOff(Transaction& transaction, const Move& move) {
  orders_.PushAllBut(transaction, move.record.to(), move.record.to().generation(), move.from);
  End(transaction, BlobId(move.from.id()));
}

void MoveTable::CallOffAny(Transaction& transaction, BlobId blob) {
  transaction.LockBlobs();
  if (const auto move = moves_.find(blob); move != moves_.end()) {
    CallOff(transaction, move->second);
  }
}

void MoveTable::NoteReleased(Transaction& transaction, BlobId blob) {
  if (const auto move = moves_.find(blob); move != moves_.end()) {
    orders_.Push(transaction, move->second.record.to(), 0);
    End(transaction, blob);
  }
  // If that cannot be read, the healer finds a conversion without a blob, and drops it.
  if (conversions_ != 0) SetConversion(transaction, blob, nullptr).IgnoreError();
}

absl::Status MoveTable::SetConversion(Transaction& transaction, BlobId blob,
                                      const proto::Layout* layout) {
  transaction.LockBlobs();
  std::string key = Key(Table::kConversions, blob);
  ASSIGN_OR_RETURN(const bool had, transaction.view().Has(key));
  if (layout != nullptr) {
    transaction.Put(std::move(key), *layout);
    transaction.OnCommit([this, had] {
      if (!had) ++conversions_;
      ++requests_;
    });
  } else if (had) {
    transaction.Delete(std::move(key));
    transaction.OnCommit([this] { --conversions_; });
  }
  return absl::OkStatus();
}

}  // namespace millrace::metad
