// The reads of one file that were started before anybody asked for them.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "client/files/data_path.h"
#include "client/files/range_read.h"
#include "client/files/read_pattern.h"

namespace millrace::client {

// Thread-safe.
class ReadAhead {
 public:
  // [from, to) is in the range of `read` that has this index.
  struct Part {
    std::shared_ptr<const RangeRead> read;
    size_t index = 0;
    uint64_t from = 0;
    uint64_t to = 0;
  };

  explicit ReadAhead(const DataPath& path) : path_(path) {}

  // Gives the reads that together hold `range` of this version of the file, starting those that are
  // missing, and some beyond them if the pattern calls for it.
  std::vector<Part> Serve(const proto::Attr& attr, const FileRange& range);

  // Gives up what has been waiting since before `time`.
  void DropOlderThan(absl::Time time);

 private:
  // It goes once as many bytes have been served from it as it has.
  struct Segment {
    uint64_t begin() const { return read->range(index).offset; }

    std::shared_ptr<const RangeRead> read;
    size_t index = 0;
    uint64_t unserved = 0;
    absl::Time last_use;
    blob::MemoryBudget::Charge charge;
  };

  std::shared_ptr<const RangeRead> Start(const ExtentMapPtr& map, uint64_t from, uint64_t to) const;
  void Prefetch(const ExtentMapPtr& map, ReadPattern::Advice advice, absl::Time now);
  void Prefetch(const FileRange& like, StridePattern::Advice advice, absl::Time now);

  const DataPath& path_;

  std::mutex mutex_;  // Guards all below.
  uint64_t data_version_ = 0;
  ReadPattern pattern_;
  StridePattern strides_;
  std::map<uint64_t, Segment> segments_;  // By where they end. They do not overlap.
};

}  // namespace millrace::client
