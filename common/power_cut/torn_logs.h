// Opening RocksDB after a power cut.
//
// A file's size can reach the drive before its data, so that a write-ahead log or a manifest ends
// in zeros from the middle of a record. RocksDB accepts a log that is cut short, but takes this one
// for damaged. Nothing in such a tail was ever flushed.
#pragma once

#include <rocksdb/db.h>

#include <memory>
#include <string>

namespace millrace {

// Like DB::Open, but it cuts off such tails if it must. Any other damage is still reported.
rocksdb::Status OpenDespiteTornLogs(const rocksdb::Options& options, const std::string& path,
                                    std::unique_ptr<rocksdb::DB>& db);

}  // namespace millrace
