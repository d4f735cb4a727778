// One metad's copy of the metadata: a database, and how far into the shared journal it is.
#pragma once

#include <filesystem>
#include <memory>
#include <mutex>
#include <span>

#include "absl/status/statusor.h"
#include "metad/admin/backup.h"
#include "metad/store/database.h"
#include "proto/journal.pb.h"

namespace millrace::metad {

// Only one thread at a time may change it. `mark` and `has_files` are for any.
class Replica {
 public:
  // `path` is the database's directory.
  static absl::StatusOr<std::unique_ptr<Replica>> Open(std::filesystem::path path,
                                                       const Database::Options& options);

  Database& database() { return *database_; }

  // Its history is 0 if this store has never been on etcd.
  proto::JournalMark mark() const;
  // Whether there is a root directory in it, and whether that has ever been served.
  bool is_formatted() const;
  bool has_files() const;

  // Applies what leads from `mark()` to `end`, as one batch. Most keys are written again and again,
  // so many groups together cost far less than each alone.
  absl::Status Apply(std::span<const std::string> groups, const proto::JournalMark& end);

  // Puts it, durably, at the start of a new history. Above generation 0 other stores may have gone
  // further than this one, so it then takes the precautions of a restored backup.
  absl::Status BeginHistory(uint64_t generation, int64_t now);

  // Replaces the database. One with the files of another history is kept beside it.
  absl::Status Install(const BackupFile& checkpoint);

 private:
  Replica(std::filesystem::path path, const Database::Options& options)
      : path_(std::move(path)), options_(options) {}

  std::filesystem::path Beside(std::string_view suffix) const;
  absl::Status Load();

  const std::filesystem::path path_;
  const Database::Options options_;
  std::unique_ptr<Database> database_;

  mutable std::mutex mutex_;  // Guards all below.
  proto::JournalMark mark_;
  bool is_formatted_ = false;
  bool has_files_ = false;
};

}  // namespace millrace::metad
