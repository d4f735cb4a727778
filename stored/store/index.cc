#include "stored/store/index.h"

#include <rocksdb/db.h>
#include <rocksdb/env.h>
#include <rocksdb/filter_policy.h>
#include <rocksdb/listener.h>
#include <rocksdb/table.h>

#include <mutex>

#include "absl/strings/str_cat.h"
#include "common/error.h"
#include "common/power_cut/torn_logs.h"
#include "proto/stored_index.pb.h"

namespace millrace::stored {
namespace {

constexpr char kChunkTag = 'k';
constexpr char kContainerTag = 'c';
constexpr char kHoleTag = 'h';
constexpr std::string_view kMembershipKey = "a";
constexpr size_t kChunkKeySize = 13;
constexpr size_t kContainerKeySize = 9;
constexpr size_t kHoleKeySize = 17;
constexpr uint64_t kMaxOffset = uint64_t{1} << 48;

template <typename Integer>
void AppendBigEndian(std::string& key, Integer value) {
  for (size_t byte = sizeof value; byte-- > 0;) key += static_cast<char>(value >> (8 * byte));
}

template <typename... Integers>
std::string Key(char tag, Integers... parts) {
  std::string key(1, tag);
  (AppendBigEndian(key, parts), ...);
  return key;
}

std::string KeyOf(const ChunkKey& key) { return Key(kChunkTag, key.blob.value(), key.chunk); }
std::string KeyOf(ContainerId container) { return Key(kContainerTag, container.value()); }
std::string KeyOf(const Location& hole) {
  return Key(kHoleTag, hole.container.value(), hole.offset);
}

template <typename Integer>
Integer BigEndianAt(std::string_view key, size_t at) {
  Integer value = 0;
  for (const unsigned char byte : key.substr(at, sizeof value)) value = (value << 8) | byte;
  return value;
}

absl::Status Convert(const rocksdb::Status& status) {
  if (status.ok()) return absl::OkStatus();
  return Error(status.IsNoSpace() ? ENOSPC : EIO, "the index failed: " + status.ToString());
}

absl::Status Closed() { return Error(EIO, "the index could not be opened"); }

// RocksDB's failures reach us as statuses. Its log would only take space on the drive.
class NoLog final : public rocksdb::Logger {
 public:
  NoLog() : Logger(rocksdb::HEADER_LEVEL) {}
  using Logger::Logv;
  void Logv(const char* /*format*/, va_list /*arguments*/) override {}
};

// Reopen is the one way back from a failure, so that the ledger always learns the outcome.
class NoAutomaticRecovery final : public rocksdb::EventListener {
 public:
  void OnErrorRecoveryBegin(rocksdb::BackgroundErrorReason /*reason*/, rocksdb::Status /*error*/,
                            bool* recover) override {
    *recover = false;
  }
};

rocksdb::Options MakeOptions(rocksdb::Env* env) {
  rocksdb::BlockBasedTableOptions table;
  table.block_cache = rocksdb::NewLRUCache(32 * kMiB, /*num_shard_bits=*/2);
  table.cache_index_and_filter_blocks = true;
  table.pin_l0_filter_and_index_blocks_in_cache = true;
  table.filter_policy.reset(rocksdb::NewBloomFilterPolicy(10));  // Each write looks for its key.

  rocksdb::Options options;
  if (env != nullptr) options.env = env;
  options.table_factory.reset(rocksdb::NewBlockBasedTableFactory(table));
  options.compression = rocksdb::kNoCompression;  // Most of it is checksums.
  options.write_buffer_size = kReserveSize / 2;   // Reopening writes that much out.
  options.target_file_size_base = 16 * kMiB;
  options.max_bytes_for_level_base = 64 * kMiB;
  options.max_manifest_file_size = 4 * kMiB;
  options.allow_fallocate = false;
  options.max_open_files = 256;
  options.max_file_opening_threads = 1;
  options.stats_dump_period_sec = 0;
  options.stats_persist_period_sec = 0;
  options.max_bgerror_resume_count = 0;
  options.info_log = std::make_shared<NoLog>();
  options.listeners.push_back(std::make_shared<NoAutomaticRecovery>());
  return options;
}

std::string Encode(const ChunkRecord& record) {
  proto::StoredChunk value;
  value.set_generation(record.generation);
  value.set_length(record.length);
  value.set_blob_offset(record.blob_offset);
  value.set_container(record.container.value());
  value.set_offset(record.offset);
  value.mutable_checksums()->Assign(record.checksums.begin(), record.checksums.end());
  record.stripe.ToProto(value);
  return value.SerializeAsString();
}

rocksdb::WriteBatch Encode(const Index::Changes& changes) {
  rocksdb::WriteBatch batch;
  for (const auto& [key, record] : changes.put_chunks) batch.Put(KeyOf(key), Encode(record));
  for (const ChunkKey& key : changes.erase_chunks) batch.Delete(KeyOf(key));
  for (const Location& hole : changes.put_holes) {
    proto::StoredHole value;
    value.set_size(hole.size);
    batch.Put(KeyOf(hole), value.SerializeAsString());
  }
  for (const Location& hole : changes.erase_holes) batch.Delete(KeyOf(hole));
  for (const auto& [container, record] : changes.containers) {
    proto::StoredContainer value;
    value.set_end(record.end);
    value.set_used_bytes(record.used_bytes);
    record.used_bytes == 0 ? batch.Delete(KeyOf(container))
                           : batch.Put(KeyOf(container), value.SerializeAsString());
  }
  if (changes.membership) {
    proto::StoredMembership value;
    value.set_target(changes.membership->target.value());
    value.set_journal_position(changes.membership->journal_position);
    value.set_metad_went_back(changes.membership->metad_went_back);
    batch.Put(kMembershipKey, value.SerializeAsString());
  }
  return batch;
}

// False if the record is damaged.
bool AddToSummary(std::string_view key, std::string_view bytes, Index::Summary& summary) {
  if (key == kMembershipKey) {
    proto::StoredMembership value;
    if (!value.ParseFromString(bytes)) return false;
    summary.membership = {.target = TargetId(value.target()),
                          .journal_position = value.journal_position(),
                          .metad_went_back = value.metad_went_back()};
    return true;
  }
  const ContainerId container(BigEndianAt<uint64_t>(key, 1));
  if (key[0] == kContainerTag && key.size() == kContainerKeySize) {
    proto::StoredContainer value;
    if (!value.ParseFromString(bytes)) return false;
    summary.containers[container] = {.end = value.end(), .used_bytes = value.used_bytes()};
    return value.used_bytes() > 0 && value.used_bytes() <= value.end() && value.end() < kMaxOffset;
  }
  proto::StoredHole value;
  if (key[0] != kHoleTag || key.size() != kHoleKeySize || !value.ParseFromString(bytes)) {
    return false;
  }
  summary.holes.insert(
      {.container = container, .offset = BigEndianAt<uint64_t>(key, 9), .size = value.size()});
  return value.size() > 0 && value.size() <= kMaxChunkSize;
}

}  // namespace

absl::Status Index::Format(const std::filesystem::path& path) {
  rocksdb::Options options = MakeOptions(nullptr);
  options.create_if_missing = true;
  std::unique_ptr<rocksdb::DB> db;
  RETURN_IF_ERROR(Convert(rocksdb::DB::Open(options, path, &db)));
  return Convert(db->Close());
}

Index::Index(std::filesystem::path path, Complaints& complaints, rocksdb::Env* env)
    : path_(std::move(path)), complaints_(complaints), env_(env) {}

Index::~Index() = default;

absl::Status Index::Reopen() {
  rocksdb::Options options = MakeOptions(env_);
  options.wal_recovery_mode = rocksdb::WALRecoveryMode::kTolerateCorruptedTailRecords;
  const std::unique_lock lock(mutex_);
  db_.reset();
  rocksdb::Status status = OpenDespiteTornLogs(options, path_, db_);
  if (status.IsCorruption()) {
    // What precedes the damage is worth serving, but the loss must not pass in silence.
    complaints_.Raise(Topic::kDamagedRecord,
                      "the index is damaged, so chunks may have been lost: " + status.ToString());
    options.wal_recovery_mode = rocksdb::WALRecoveryMode::kPointInTimeRecovery;
    status = rocksdb::DB::Open(options, path_, &db_);
  }
  if (!status.ok()) rocksdb::DB::OpenForReadOnly(options, path_, &db_).PermitUncheckedError();
  return Convert(status);
}

absl::Status Index::Iterate(
    std::string_view begin, std::string_view end,
    absl::FunctionRef<bool(std::string_view, std::string_view)> visit) const {
  const std::shared_lock lock(mutex_);
  if (!db_) return Closed();
  const rocksdb::Slice bound = end;
  rocksdb::ReadOptions options;
  options.iterate_upper_bound = &bound;
  options.fill_cache = false;
  const std::unique_ptr<rocksdb::Iterator> cursor(db_->NewIterator(options));
  cursor->Seek(begin);
  while (cursor->Valid() && visit(cursor->key().ToStringView(), cursor->value().ToStringView())) {
    cursor->Next();
  }
  return Convert(cursor->status());
}

absl::StatusOr<Index::Summary> Index::Summarize() const {
  Summary summary;
  bool intact = true;
  RETURN_IF_ERROR(Iterate(kMembershipKey, Key(kChunkTag), [&](auto key, auto value) {
    intact = AddToSummary(key, value, summary);
    return intact;
  }));
  if (!intact) return Error(EIO, "the index is damaged: replace this target");
  return summary;
}

absl::StatusOr<ChunkRecord> Index::DecodeChunk(const ChunkKey& key, std::string_view value) const {
  proto::StoredChunk chunk;
  if (!chunk.ParseFromString(value) || chunk.length() == 0 || chunk.length() > kMaxChunkSize ||
      chunk.container() == 0 || chunk.offset() % kBlockSize != 0 || chunk.offset() >= kMaxOffset ||
      std::cmp_not_equal(chunk.checksums_size(), DivideRoundingUp(chunk.length(), kFrameSize))) {
    const std::string text = absl::StrCat("the index record of chunk ", key.chunk, " of blob ",
                                          key.blob.value(), " is damaged");
    complaints_.Raise(Topic::kDamagedRecord, text);
    return Error(EIO, text);
  }
  return ChunkRecord{.generation = chunk.generation(),
                     .length = chunk.length(),
                     .blob_offset = chunk.blob_offset(),
                     .container = ContainerId(chunk.container()),
                     .offset = chunk.offset(),
                     .checksums = {chunk.checksums().begin(), chunk.checksums().end()},
                     .stripe = StripePlace::FromProto(chunk)};
}

absl::StatusOr<ChunkRecord> Index::Find(const ChunkKey& key) const {
  static const absl::Status absent = Error(ENOENT, "the chunk is not here");
  const std::shared_lock lock(mutex_);
  if (!db_) return Closed();
  rocksdb::PinnableSlice value;
  const rocksdb::Status status = db_->Get({}, db_->DefaultColumnFamily(), KeyOf(key), &value);
  if (status.IsNotFound()) return absent;
  if (status.ok()) return DecodeChunk(key, value.ToStringView());
  absl::Status failure = Convert(status);
  complaints_.Raise(Topic::kDamagedRecord, std::string(failure.message()));
  return failure;
}

absl::Status Index::Scan(const ChunkKey& first, BlobId last,
                         absl::FunctionRef<bool(const ChunkKey&, const ChunkRecord&)> visit,
                         std::vector<ChunkKey>* damaged) const {
  const std::string end = KeyOf(ChunkKey{.blob = last, .chunk = UINT32_MAX}) + '\0';
  return Iterate(KeyOf(first), end, [&](std::string_view bytes, std::string_view value) {
    if (bytes.size() != kChunkKeySize) return true;
    const ChunkKey key = {.blob = BlobId(BigEndianAt<uint64_t>(bytes, 1)),
                          .chunk = BigEndianAt<uint32_t>(bytes, 9)};
    const absl::StatusOr<ChunkRecord> record = DecodeChunk(key, value);
    if (!record.ok() && damaged != nullptr) damaged->push_back(key);
    return !record.ok() || visit(key, *record);
  });
}

absl::Status Index::Commit(const Changes& changes) {
  rocksdb::WriteBatch batch = Encode(changes);
  rocksdb::WriteOptions options;
  options.sync = true;
  const std::shared_lock lock(mutex_);
  return db_ ? Convert(db_->Write(options, &batch)) : Closed();
}

}  // namespace millrace::stored
