#include "metad/empty_discards.h"

#include <sys/stat.h>

#include <vector>

#include "metad/calls/entry.h"
#include "metad/calls/execute.h"

namespace millrace::metad {
namespace {

constexpr int kBatchesPerRound = 8;
constexpr size_t kEntriesPerBatch = 48;  // Each takes a lock.
constexpr size_t kMaxBacklog = 1 << 17;

absl::Status RemoveEntries(const Tables& tables, Transaction& transaction, InodeId entries_id) {
  const std::string key = Key(Table::kDiscards, entries_id);
  proto::DiscardRecord discard;
  RETURN_IF_ERROR(transaction.view().Load(key, discard));
  ASSIGN_OR_RETURN(Inode* const directory, transaction.Read(InodeId(discard.inode())));
  std::vector<proto::EntryBucket::Entry> entries;
  RETURN_IF_ERROR(ScanEntries(transaction.view(), directory->record(), discard.cursor(),
                              [&](uint64_t cursor, proto::EntryBucket::Entry& entry) {
                                discard.set_cursor(cursor);
                                entries.push_back(std::move(entry));
                                return entries.size() < kEntriesPerBatch;
                              }));
  if (entries.empty() && directory->attr().size() > 0) return Damaged(key);

  const int64_t now = tables.clock.WallNanos();
  EntryEditor editor(transaction);
  for (const proto::EntryBucket::Entry& entry : entries) {
    ASSIGN_OR_RETURN(Inode* const inode, transaction.Read(InodeId(entry.inode())));
    if (inode->attr().nlink() == 0 || inode->attr().snapshot_count() > 0) return Damaged(key);
    ASSIGN_OR_RETURN(const auto place, editor.Find(entries_id, entry.name(), /*was_empty=*/false));
    RETURN_IF_ERROR(EntryEditor::Set(place, InodeId(), 0));
    const bool is_directory = S_ISDIR(inode->attr().mode());
    CountEntries(directory->Amend(), -1, is_directory ? -1 : 0);
    DropName(tables, transaction, *inode, directory->record(), now);
    if (is_directory && inode->attr().size() > 0) tables.discards.Add(transaction, inode->record());
  }
  editor.Finish();

  directory->Change().set_data_version(directory->attr().data_version() + 1);
  if (directory->attr().size() > 0) {
    transaction.Put(key, discard);
  } else {
    NoteNameless(tables, transaction, *directory);
    tables.discards.Remove(transaction, entries_id);
  }
  return absl::OkStatus();
}

// False if it must wait for recalls. Its marks then stay, so that it cannot be overtaken for ever.
absl::StatusOr<bool> EmptySome(const Tables& tables, InodeId entries_id) {
  Transaction transaction(tables.store);
  absl::Status status;
  do {
    status = RemoveEntries(tables, transaction, entries_id);
  } while (transaction.Retry());
  if (status.ok() && !MarkLeases(transaction, tables.emptying)) return false;
  Reservation reservation(tables.ledger);
  if (status.ok()) status = reservation.Make(transaction);
  if (status.ok()) status = transaction.Commit();
  tables.emptying.End();
  RETURN_IF_ERROR(status);
  return true;
}

}  // namespace

absl::StatusOr<bool> EmptyDiscards(const Tables& tables) {
  for (int batches = 0; batches < kBatchesPerRound; ++batches) {
    const InodeId entries_id = tables.discards.Next();
    if (!entries_id || tables.open_files.Backlog() >= kMaxBacklog) {
      tables.emptying.End();
      return batches > 0;
    }
    const absl::StatusOr<bool> wrote = EmptySome(tables, entries_id);
    if (!wrote.ok()) tables.discards.Postpone(entries_id);
    RETURN_IF_ERROR(wrote.status());
    if (!*wrote) return batches > 0;
  }
  return true;
}

}  // namespace millrace::metad
