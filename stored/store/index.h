// The index: a target's records in RocksDB, as docs/format-stored.md specifies them.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <shared_mutex>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "stored/complaints.h"
#include "stored/store/records.h"

namespace rocksdb {
class DB;
class Env;
}  // namespace rocksdb

namespace millrace::stored {

// Thread-safe. Failures are ENOSPC or EIO.
class Index {
 public:
  struct Changes {
    std::vector<std::pair<ChunkKey, ChunkRecord>> put_chunks;
    std::vector<ChunkKey> erase_chunks;
    std::vector<Location> put_holes;
    std::vector<Location> erase_holes;
    std::map<ContainerId, ContainerRecord> containers;  // One that uses no bytes is erased.
    std::optional<Membership> membership;
  };

  // Everything but the chunks.
  struct Summary {
    std::map<ContainerId, ContainerRecord> containers;
    std::set<Location> holes;
    Membership membership;
  };

  static absl::Status Format(const std::filesystem::path& path);

  // It starts closed. Tests pass an `env` to inject faults.
  Index(std::filesystem::path path, Complaints& complaints, rocksdb::Env* env = nullptr);
  ~Index();

  // Opens it afresh, which settles whether a failed commit took effect. If that fails, as on a
  // full file system, it is left open for reading if it can be.
  absl::Status Reopen();

  absl::StatusOr<Summary> Summarize() const;

  // ENOENT if there is no such chunk.
  absl::StatusOr<ChunkRecord> Find(const ChunkKey& key) const;

  // Visits the chunks from `first` to the end of the blob `last`, until `visit` returns false. It
  // passes over damaged records, so nothing is ever punched on their word, and adds them to
  // `damaged`.
  absl::Status Scan(const ChunkKey& first, BlobId last,
                    absl::FunctionRef<bool(const ChunkKey&, const ChunkRecord&)> visit,
                    std::vector<ChunkKey>* damaged = nullptr) const;

  // Atomic, and durable on success. After a failure, call Reopen before anything else is changed.
  absl::Status Commit(const Changes& changes);

 private:
  absl::Status Iterate(std::string_view begin, std::string_view end,
                       absl::FunctionRef<bool(std::string_view, std::string_view)> visit) const;
  absl::StatusOr<ChunkRecord> DecodeChunk(const ChunkKey& key, std::string_view value) const;

  const std::filesystem::path path_;
  Complaints& complaints_;
  rocksdb::Env* const env_;

  mutable std::shared_mutex mutex_;
  std::unique_ptr<rocksdb::DB> db_;  // Guarded by mutex_. Null while closed.
};

}  // namespace millrace::stored
