// A backup: every record of the database at one instant, in the file that docs/format-metad.md
// specifies.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "metad/store/journal.h"
#include "metad/store/view.h"
#include "proto/metad_store.pb.h"

namespace millrace::metad {

// Of the directory, the database and its backups.
inline constexpr int kFormat = 1;

// Gives `write` the file's bytes, in order.
absl::Status WriteBackup(const View& view, const proto::BackupPiece::Head& head,
                         absl::FunctionRef<absl::Status(std::string)> write);

// The batch that moves every counter of ids beyond what can have been given out between `then` and
// `now` by a metad that went on from this state, and marks the store as restored.
absl::StatusOr<Batch> SkipPossibleIds(const View& view, int64_t then, int64_t now);

class BackupFile {
 public:
  // Reads all of it once, so that a damaged one is refused before anything is changed.
  static absl::StatusOr<BackupFile> Open(const std::filesystem::path& path);

  const proto::BackupPiece::Head& head() const { return head_; }

  absl::Status CheckFormat() const;

  // Fills an empty database, durably. What belonged to running clients and moves is left out, and
  // every counter of ids jumps beyond what can have been given out between the backup and `now`.
  absl::Status Restore(Journal& journal, int64_t now) const;
  // The same, but leaves every record as it is.
  absl::Status Copy(Journal& journal) const;

 private:
  absl::Status Read(absl::FunctionRef<absl::Status(proto::BackupPiece&)> visit) const;

  std::filesystem::path path_;
  proto::BackupPiece::Head head_;
};

}  // namespace millrace::metad
