#include "metad/failover/replica.h"

#include <spdlog/spdlog.h>

#include <cstdio>
#include <cstdlib>
#include <random>

#include "absl/strings/str_cat.h"
#include "common/local_file.h"
#include "common/text.h"
#include "metad/failover/group.h"
#include "proto/metad_store.pb.h"

namespace millrace::metad {
namespace {

namespace fs = std::filesystem;

std::string MarkKey() { return Key(Table::kSingles, Single::kJournalMark); }

absl::Status RemoveTree(const fs::path& path) {
  std::error_code error;
  fs::remove_all(path, error);
  if (!error) return absl::OkStatus();
  return WithContext(Error(error.value()), "cannot remove " + Quote(path.native()));
}

absl::Status Move(const fs::path& from, const fs::path& to) {
  const std::string failure = "cannot rename " + Quote(from.native());
  if (std::rename(from.c_str(), to.c_str()) != 0) return SystemError(failure);
  return SyncDirectory(to.parent_path());
}

}  // namespace

fs::path Replica::Beside(std::string_view suffix) const {
  return absl::StrCat(path_.native(), suffix);
}

absl::StatusOr<std::unique_ptr<Replica>> Replica::Open(fs::path path,
                                                       const Database::Options& options) {
  std::unique_ptr<Replica> replica(new Replica(std::move(path), options));
  // Only a new database that is whole makes the old one leave its place.
  const fs::path incoming = replica->Beside(".new");
  if (std::error_code error; !fs::exists(replica->path_, error) && fs::exists(incoming, error)) {
    RETURN_IF_ERROR(Move(incoming, replica->path_));
  }
  RETURN_IF_ERROR(RemoveTree(incoming));
  RETURN_IF_ERROR(RemoveTree(replica->Beside(".old")));
  RETURN_IF_ERROR(replica->Load());
  return replica;
}

absl::Status Replica::Load() {
  ASSIGN_OR_RETURN(database_, Database::Open(path_, options_));
  proto::JournalMark mark;
  RETURN_IF_ERROR(database_->latest().Find(MarkKey(), mark).status());
  proto::StoreHeader header;
  ASSIGN_OR_RETURN(const bool has_header,
                   database_->latest().Find(Key(Table::kSingles, Single::kHeader), header));
  const std::scoped_lock lock(mutex_);
  mark_ = mark;
  is_formatted_ = has_header;
  has_files_ = header.epoch() > 0;
  return absl::OkStatus();
}

proto::JournalMark Replica::mark() const {
  const std::scoped_lock lock(mutex_);
  return mark_;
}

bool Replica::is_formatted() const {
  const std::scoped_lock lock(mutex_);
  return is_formatted_;
}

bool Replica::has_files() const {
  const std::scoped_lock lock(mutex_);
  return has_files_;
}

absl::Status Replica::Apply(std::span<const std::string> groups, const proto::JournalMark& end) {
  ASSIGN_OR_RETURN(Batch batch, MergeGroups(groups));
  batch.push_back({.key = MarkKey(), .value = end.SerializeAsString()});
  RETURN_IF_ERROR(database_->log().Append(batch));
  const std::scoped_lock lock(mutex_);
  mark_ = end;
  has_files_ = true;
  return absl::OkStatus();
}

absl::Status Replica::BeginHistory(uint64_t generation, int64_t now) {
  const proto::JournalMark old = mark();
  Batch batch;
  if (generation > 0) {
    // A store without a mark is a backup, whose restore has seen to the time before.
    const int64_t then = old.history() != 0 ? old.time() : now;
    ASSIGN_OR_RETURN(batch, SkipPossibleIds(database_->latest(), then, now));
  }
  std::random_device entropy;
  proto::JournalMark start;
  start.set_history(std::uniform_int_distribution<uint64_t>(1)(entropy));
  start.set_generation(generation);
  start.set_position(old.history() != 0 ? old.position() : database_->log().position());
  start.set_time(now);
  batch.push_back({.key = MarkKey(), .value = start.SerializeAsString()});
  RETURN_IF_ERROR(database_->log().Append(batch));
  {
    const std::scoped_lock lock(mutex_);
    mark_ = start;
  }
  return database_->log().Sync();
}

absl::Status Replica::Install(const BackupFile& checkpoint) {
  const fs::path incoming = Beside(".new");
  RETURN_IF_ERROR(RemoveTree(incoming));
  proto::JournalMark theirs;
  {
    ASSIGN_OR_RETURN(const auto fresh, Database::Open(incoming, {.create = true}));
    RETURN_IF_ERROR(checkpoint.Copy(fresh->log()));
    RETURN_IF_ERROR(fresh->latest().Load(MarkKey(), theirs));
  }
  const bool keep = has_files() && theirs.history() != mark().history();
  const fs::path outgoing = Beside(
      keep ? absl::StrCat(".superseded-", mark().generation(), "-", absl::Hex(mark().history()))
           : ".old");
  RETURN_IF_ERROR(RemoveTree(outgoing));

  database_.reset();
  absl::Status status = Move(path_, outgoing);
  if (status.ok()) status = Move(incoming, path_);
  status.Update(Load());
  if (database_ == nullptr) {  // A new start takes up whichever of the two is in place.
    spdlog::critical("cannot open the checkpoint: {}", status.message());
    std::_Exit(EXIT_FAILURE);
  }
  if (status.ok() && !keep) status = RemoveTree(outgoing);
  return status;
}

}  // namespace millrace::metad
