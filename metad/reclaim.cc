#include "metad/reclaim.h"

#include <sys/stat.h>

#include "common/limits.h"
#include "metad/empty_discards.h"
#include "metad/files/extent_map.h"
#include "metad/files/xattrs.h"

namespace millrace::metad {
namespace {

constexpr size_t kInodesPerRound = 256;
constexpr uint64_t kExtentsPerBatch = 1024;

// Where the extents end that the next batch frees.
absl::StatusOr<uint64_t> EndOfBatch(const View& view, const proto::InodeRecord& file) {
  uint64_t end = kMaxFileSize;
  if (file.attr().extent_count() <= kExtentsPerBatch) return end;
  uint64_t seen = 0;
  RETURN_IF_ERROR(ScanExtents(view, file, 0, kMaxFileSize, [&](const Extent& extent) {
    if (++seen == kExtentsPerBatch) end = extent.end();
    return seen < kExtentsPerBatch;
  }));
  return end;
}

// A directory is emptied before it is freed, and is stamped again when it is empty.
absl::Status Discard(const Tables& tables, Transaction& transaction, Inode& directory) {
  if (directory.record().maker() != 0) {
    directory.Amend().clear_maker();
    tables.discards.Add(transaction, directory.record());
  }
  transaction.OnCommit([&] { tables.open_files.NoteFreed(directory.id()); });
  return transaction.Commit();
}

absl::Status FreeSome(const Tables& tables, InodeId id) {
  Transaction transaction(tables.store);
  ASSIGN_OR_RETURN(Inode* const inode, transaction.ReadEvenIfFreed(id));
  if (!tables.open_files.IsDue(id)) return absl::OkStatus();
  if (inode->attr().nlink() != 0) return Damaged(Key(Table::kNameless, id));
  // If the answer to `Create` was lost, its maker renews once before it learns of the inode.
  if (inode->record().maker() != 0 && tables.open_files.Reprieve(id)) return absl::OkStatus();
  if (S_ISDIR(inode->attr().mode()) && inode->attr().size() > 0) {
    return Discard(tables, transaction, *inode);
  }

  ASSIGN_OR_RETURN(const uint64_t end, EndOfBatch(transaction.view(), inode->record()));
  if (inode->attr().extent_count() > 0) {
    ExtentEditor editor(transaction, *inode);
    RETURN_IF_ERROR(editor.Punch(0, end));
    ASSIGN_OR_RETURN(const BlobUseChanges changes, editor.Finish());
    RETURN_IF_ERROR(tables.blobs.ChangeUse(transaction, id, changes));
  }
  if (end != kMaxFileSize) {
    inode->Amend().set_freed_up_to(end);
  } else {
    RETURN_IF_ERROR(DeleteXattrs(transaction, *inode));
    inode->Delete();
    transaction.Delete(Key(Table::kNameless, id));
    transaction.OnCommit([&] { tables.open_files.NoteFreed(id); });
  }
  Reservation reservation(tables.ledger);
  RETURN_IF_ERROR(reservation.Make(transaction));
  RETURN_IF_ERROR(transaction.Commit());
  tables.leases.Retire(id);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<bool> Reclaim(const Tables& tables) {
  const std::vector<InodeId> due = tables.open_files.Due(kInodesPerRound);
  absl::Status first_error;
  for (const InodeId id : due) {
    const absl::Status status = FreeSome(tables, id);
    // To the back of the queue, so that a damaged inode holds up no other.
    if (!status.ok()) tables.open_files.Stamp(id, /*holds_space=*/false);
    first_error.Update(status);
  }
  bool more = !due.empty();
  for (const absl::StatusOr<bool>& step : {EmptyDiscards(tables), tables.snapshots.DropSomeHolds(),
                                           tables.blobs.ReleaseDeferred(), tables.ledger.Post()}) {
    first_error.Update(step.status());
    more |= step.value_or(false);
  }
  RETURN_IF_ERROR(first_error);
  return more;
}

}  // namespace millrace::metad
