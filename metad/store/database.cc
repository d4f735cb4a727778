#include "metad/store/database.h"

#include <rocksdb/cache.h>
#include <rocksdb/db.h>
#include <rocksdb/filter_policy.h>
#include <rocksdb/listener.h>
#include <rocksdb/slice_transform.h>
#include <rocksdb/table.h>
#include <rocksdb/utilities/table_properties_collectors.h>

#include <algorithm>
#include <atomic>
#include <vector>

#include "absl/strings/str_cat.h"
#include "common/clock.h"
#include "common/limits.h"
#include "common/power_cut/torn_logs.h"
#include "common/text.h"

namespace millrace::metad {
namespace {

absl::Status Translate(const rocksdb::Status& status) {
  if (status.ok()) return absl::OkStatus();
  if (status.IsNoSpace()) return Error(ENOSPC, "metad's drive is full: make room on it");
  return Error(EIO, "metad's database failed: " + status.ToString());
}

// The database that this thread is appending to. RocksDB also changes logs while it recovers from
// an error, when the old one cannot be synced.
thread_local rocksdb::DB* appending_to = nullptr;

// Each memtable has a log of its own. A power cut could keep the start of the new one and lose the
// end of the old, and RocksDB would replay across the gap. This runs before the new one is written.
class SyncOldLog final : public rocksdb::EventListener {
 public:
  void OnMemTableSealed(const rocksdb::MemTableInfo& /*info*/) override {
    // RocksDB remembers a failure, and reports it to the next append or sync.
    if (appending_to != nullptr) appending_to->SyncWAL().PermitUncheckedError();
  }
};

rocksdb::Options Tuned(uint64_t cache_bytes) {
  // The budget also covers the memtables, and what the allocator and the cache of inodes take.
  constexpr int kMemtables = 3;
  const uint64_t memtable_bytes = std::clamp(cache_bytes / 16, 2 * kMiB, 32 * kMiB);
  const uint64_t block_bytes = (cache_bytes / 4 * 3) - (kMemtables * memtable_bytes);
  rocksdb::BlockBasedTableOptions table;
  table.block_cache = rocksdb::HyperClockCacheOptions(block_bytes).MakeSharedCache();
  // Whole, the index or the filter of a large file crowds a shard of the cache, and is read again
  // for each key.
  table.index_type = rocksdb::BlockBasedTableOptions::kTwoLevelIndexSearch;
  table.partition_filters = true;
  table.cache_index_and_filter_blocks = true;
  table.pin_l0_filter_and_index_blocks_in_cache = true;
  table.filter_policy.reset(rocksdb::NewBloomFilterPolicy(10));
  table.data_block_index_type = rocksdb::BlockBasedTableOptions::kDataBlockBinaryAndHash;

  rocksdb::Options options;
  options.table_factory.reset(rocksdb::NewBlockBasedTableFactory(table));
  options.compression = rocksdb::kLZ4Compression;
  options.write_buffer_size = memtable_bytes;
  options.max_write_buffer_number = kMemtables;
  // Most keys come right after the last one of their table.
  options.memtable_insert_with_hint_prefix_extractor.reset(rocksdb::NewFixedPrefixTransform(1));
  options.memtable_whole_key_filtering = true;
  options.memtable_prefix_bloom_size_ratio = 0.02;
  options.max_open_files = 512;
  // Spinning for a write group costs more CPU than it saves time.
  options.enable_write_thread_adaptive_yield = false;
  options.allow_concurrent_memtable_write = false;

  // Runs of deleted keys are flushed and compacted away, so that scans do not pay for history.
  options.memtable_op_scan_flush_trigger = 4096;
  options.table_properties_collector_factories.push_back(
      rocksdb::NewCompactOnDeletionCollectorFactory(8192, 4096));

  // The default would drop, in silence, all that follows a damaged record of the log.
  options.wal_recovery_mode = rocksdb::WALRecoveryMode::kTolerateCorruptedTailRecords;
  options.listeners.push_back(std::make_shared<SyncOldLog>());

  options.allow_fallocate = false;
  options.max_manifest_file_size = 16 * kMiB;
  options.info_log_level = rocksdb::WARN_LEVEL;
  options.max_log_file_size = kMiB;
  options.keep_log_file_num = 2;
  options.stats_dump_period_sec = 0;
  options.stats_persist_period_sec = 0;
  return options;
}

class RocksView final : public View {
 public:
  // It owns `snapshot`, which is null for the latest state.
  RocksView(rocksdb::DB& db, const rocksdb::Snapshot* snapshot) : db_(db) {
    options_.snapshot = snapshot;
  }
  RocksView(const RocksView&) = delete;
  RocksView& operator=(const RocksView&) = delete;
  ~RocksView() override {
    if (options_.snapshot != nullptr) db_.ReleaseSnapshot(options_.snapshot);
  }

  absl::StatusOr<bool> Get(std::string_view key, std::string& value) const override {
    const rocksdb::Status status = db_.Get(options_, key, &value);
    if (status.ok() || status.IsNotFound()) return status.ok();
    return Translate(status);
  }

  absl::Status GetMany(Table table, std::span<const uint64_t> ids, Finder visit) const override {
    constexpr size_t kAtOnce = 32;  // As many as RocksDB looks up together.
    std::vector<std::pair<uint64_t, size_t>> sorted;
    sorted.reserve(ids.size());
    for (const uint64_t id : ids) sorted.emplace_back(id, sorted.size());
    std::ranges::sort(sorted);
    if (sorted.size() > kAtOnce &&
        (sorted.back().first - sorted.front().first) / kDense < sorted.size()) {
      return GetDense(table, sorted, visit);
    }

    std::array<std::string, kAtOnce> keys;
    std::array<rocksdb::Slice, kAtOnce> slices;
    std::array<rocksdb::PinnableSlice, kAtOnce> values;
    std::array<rocksdb::Status, kAtOnce> statuses;
    for (size_t first = 0; first < sorted.size(); first += kAtOnce) {
      const size_t count = std::min(kAtOnce, sorted.size() - first);
      for (size_t i = 0; i < count; ++i) {
        keys[i] = Key(table, sorted[first + i].first);
        slices[i] = keys[i];
        values[i].Reset();
      }
      db_.MultiGet(options_, db_.DefaultColumnFamily(), count, slices.data(), values.data(),
                   statuses.data(), /*sorted_input=*/true);
      for (size_t i = 0; i < count; ++i) {
        if (statuses[i].IsNotFound()) continue;
        RETURN_IF_ERROR(Translate(statuses[i]));
        RETURN_IF_ERROR(visit(sorted[first + i].second, values[i].ToStringView()));
      }
    }
    return absl::OkStatus();
  }

  absl::Status ScanFromBefore(std::string_view floor, std::string_view begin, std::string_view end,
                              Visitor visit) const override {
    if (begin >= end) return absl::OkStatus();
    const rocksdb::Slice lower(floor);
    const rocksdb::Slice upper(end);
    rocksdb::ReadOptions options = options_;
    options.iterate_lower_bound = &lower;
    options.iterate_upper_bound = &upper;
    const std::unique_ptr<rocksdb::Iterator> at(db_.NewIterator(options));
    if (floor != begin) at->SeekForPrev(begin);
    if (!at->Valid() && at->status().ok()) at->Seek(begin);
    for (; at->Valid(); at->Next()) {
      ASSIGN_OR_RETURN(const bool more,
                       visit(at->key().ToStringView(), at->value().ToStringView()));
      if (!more) break;
    }
    return Translate(at->status());
  }

 private:
  // Stepping over this many keys costs less than looking one up.
  static constexpr uint64_t kDense = 4;

  // The files of a directory that was imported or filled at once have ids close together.
  absl::Status GetDense(Table table, std::span<const std::pair<uint64_t, size_t>> sorted,
                        Finder visit) const {
    return Scan(Key(table, sorted.front().first), KeyAfter(Key(table, sorted.back().first)),
                [&](std::string_view key, std::string_view value) -> absl::StatusOr<bool> {
                  const uint64_t id = KeyNumber(key, 0);
                  for (; !sorted.empty() && sorted.front().first <= id;
                       sorted = sorted.subspan(1)) {
                    if (sorted.front().first == id)
                      RETURN_IF_ERROR(visit(sorted.front().second, value));
                  }
                  return !sorted.empty();
                });
  }

  rocksdb::DB& db_;
  rocksdb::ReadOptions options_;
};

class RocksLog final : public Journal {
 public:
  explicit RocksLog(rocksdb::DB& db) : db_(db) {}

  absl::Status Append(const Batch& batch) override {
    constexpr size_t kFraming = 16;
    size_t size = kFraming;
    for (const Write& write : batch) {
      size += kFraming + write.key.size() + (write.value ? write.value->size() : 0);
    }
    rocksdb::WriteBatch encoded(size);
    for (const Write& write : batch) {
      RETURN_IF_ERROR(Translate(write.value ? encoded.Put(write.key, *write.value)
                                            : encoded.Delete(write.key)));
    }
    if (failed_) TryToRecover();
    appending_to = &db_;
    const rocksdb::Status written = db_.Write(rocksdb::WriteOptions(), &encoded);
    appending_to = nullptr;
    RETURN_IF_ERROR(Note(written));
    if (failed_) failed_ = false;  // RocksDB may also recover by itself.
    return absl::OkStatus();
  }

  absl::Status Sync() override {
    // A log that has failed proves nothing by syncing. Recovery saves its batches in a table.
    if (failed_ && !TryToRecover()) return Error(EIO, "metad cannot write to its drive");
    return Note(db_.SyncWAL());
  }

  uint64_t position() const override { return db_.GetLatestSequenceNumber(); }

 private:
  absl::Status Note(const rocksdb::Status& status) {
    if (status.ok()) return absl::OkStatus();
    failed_ = true;
    if (status.IsNoSpace()) return Translate(status);
    return Error(EIO,
                 absl::StrCat(Translate(status).message(), ". Check the drive, and restart metad"));
  }

  // After an error RocksDB refuses all writes until it is resumed, which is too dear to try often.
  bool TryToRecover() {
    const int64_t second = absl::ToUnixSeconds(Clock::Real().Now());
    if (last_try_second_.exchange(second) == second || !db_.Resume().ok()) return false;
    failed_ = false;
    return true;
  }

  rocksdb::DB& db_;
  std::atomic<bool> failed_ = false;
  std::atomic<int64_t> last_try_second_ = -1;
};

class RocksDatabase final : public Database {
 public:
  explicit RocksDatabase(std::unique_ptr<rocksdb::DB> db)
      : db_(std::move(db)), latest_(*db_, nullptr), log_(*db_) {}

  const View& latest() const override { return latest_; }
  std::unique_ptr<View> Snapshot() const override {
    return std::make_unique<RocksView>(*db_, db_->GetSnapshot());
  }
  Journal& log() override { return log_; }

 private:
  std::unique_ptr<rocksdb::DB> db_;
  RocksView latest_;
  RocksLog log_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Database>> Database::Open(const std::filesystem::path& path,
                                                         const Options& wanted) {
  rocksdb::Options options = Tuned(std::max(wanted.cache_bytes, kLeastCache));
  options.create_if_missing = wanted.create;
  if (wanted.env != nullptr) options.env = wanted.env;
  std::unique_ptr<rocksdb::DB> db;
  RETURN_IF_ERROR(WithContext(Translate(OpenDespiteTornLogs(options, path, db)),
                              "cannot open " + Quote(path.native())));
  return std::make_unique<RocksDatabase>(std::move(db));
}

}  // namespace millrace::metad
