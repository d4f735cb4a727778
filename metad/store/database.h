// RocksDB: the current state, and the default journal, which is its own log.
#pragma once

#include <filesystem>
#include <memory>

#include "absl/status/statusor.h"
#include "common/limits.h"
#include "metad/store/journal.h"
#include "metad/store/view.h"

namespace rocksdb {
class Env;
}  // namespace rocksdb

namespace millrace::metad {

class Database {
 public:
  static constexpr uint64_t kLeastCache = 16 * kMiB;

  struct Options {
    bool create = false;
    uint64_t cache_bytes = 256 * kMiB;
    rocksdb::Env* env = nullptr;  // Tests pass one to inject faults.
  };

  static absl::StatusOr<std::unique_ptr<Database>> Open(const std::filesystem::path& path,
                                                        const Options& wanted);

  virtual ~Database() = default;

  virtual const View& latest() const = 0;

  // A view that stays as the database is now.
  virtual std::unique_ptr<View> Snapshot() const = 0;
  // The same, without batches that a shared journal has yet to take.
  virtual std::unique_ptr<View> SettledSnapshot() const { return Snapshot(); }

  // While the drive is full it fails with ENOSPC, and it recovers once there is room.
  virtual Journal& log() = 0;
};

}  // namespace millrace::metad
