#include "common/power_cut/torn_logs.h"

#include <rocksdb/env.h>

#include <bit>
#include <cstring>
#include <vector>

#include "absl/crc/crc32c.h"

namespace millrace {
namespace {

// A log is a series of blocks, and no record crosses from one to the next. A record begins with
// a masked checksum of its type and payload, the payload's length, and the type.
constexpr size_t kLogBlockSize = 32768;
constexpr size_t kLengthOffset = 4;
constexpr size_t kTypeOffset = 6;
constexpr size_t kHeaderSize = 7;
constexpr uint32_t kChecksumMask = 0xa282ead8;

// Of the intact record that `bytes` begin with, or 0.
size_t RecordSize(std::string_view bytes) {
  if (bytes.size() < kHeaderSize) return 0;
  uint32_t masked = 0;
  uint16_t length = 0;
  std::memcpy(&masked, bytes.data(), sizeof masked);
  std::memcpy(&length, bytes.data() + kLengthOffset, sizeof length);
  if (kHeaderSize + length > bytes.size()) return 0;
  const uint32_t checksum(absl::ComputeCrc32c(bytes.substr(kTypeOffset, 1 + length)));
  return std::rotr(checksum, 15) + kChecksumMask == masked ? kHeaderSize + length : 0;
}

// Leaves out the zeros at the end, except for those that belong to an intact record. Whatever is
// not zero stays, for RocksDB to judge.
size_t WrittenSize(std::string_view log) {
  const size_t zeros = log.find_last_not_of('\0') + 1;
  size_t at = zeros - (zeros % kLogBlockSize);
  while (at < zeros) {
    const size_t size = RecordSize(log.substr(at));
    if (size == 0) return zeros;
    at += size;
  }
  return at;
}

// True if there were zeros, and they are gone.
bool CutZeros(rocksdb::Env& env, const std::string& path) {
  std::string log;
  if (!rocksdb::ReadFileToString(&env, path, &log).ok()) return false;
  const size_t size = WrittenSize(log);
  std::unique_ptr<rocksdb::WritableFile> file;
  return size < log.size() && env.ReopenWritableFile(path, &file, {}).ok() &&
         file->Truncate(size).ok() && file->Close().ok();
}

}  // namespace

rocksdb::Status OpenDespiteTornLogs(const rocksdb::Options& options, const std::string& path,
                                    std::unique_ptr<rocksdb::DB>& db) {
  rocksdb::Status status = rocksdb::DB::Open(options, path, &db);
  std::vector<std::string> names;
  if (!status.IsCorruption() || !options.env->GetChildren(path, &names).ok()) return status;
  bool cut = false;
  for (const std::string& name : names) {
    if (name.ends_with(".log") || name.starts_with("MANIFEST-")) {
      cut |= CutZeros(*options.env, path + "/" + name);
    }
  }
  return cut ? rocksdb::DB::Open(options, path, &db) : status;
}

}  // namespace millrace
