#include "client/datasets/samples.h"

#include <algorithm>
#include <span>

#include "client/datasets/buffer.h"
#include "client/datasets/tar_index.h"
#include "common/error.h"
#include "common/limits.h"

namespace millrace::client {
namespace {

// `ends` says where each of a row of runs ends.
uint64_t RunOf(std::span<const uint64_t> ends, uint64_t element) {
  return std::ranges::upper_bound(ends, element) - ends.begin();
}
uint64_t StartOf(std::span<const uint64_t> ends, uint64_t run) {
  return run == 0 ? 0 : ends[run - 1];
}

class WholeFiles final : public Samples {
 public:
  explicit WholeFiles(uint64_t files) : files_(files) {}

  uint64_t size() const override { return files_; }
  Location Locate(uint64_t index) const override { return {.file = index}; }

 private:
  const uint64_t files_;
};

class Records final : public Samples {
 public:
  Records(proto::SampleFormat::Records format, std::vector<uint64_t> ends)
      : format_(std::move(format)), ends_(std::move(ends)) {}

  uint64_t size() const override { return StartOf(ends_, ends_.size()); }
  Location Locate(uint64_t index) const override {
    const uint64_t file = RunOf(ends_, index);
    return {.file = file,
            .offset = format_.header() + ((index - StartOf(ends_, file)) * format_.size()),
            .length = format_.size()};
  }

 private:
  const proto::SampleFormat::Records format_;
  const std::vector<uint64_t> ends_;
};

// A sample's range runs from its first member to its last, over the headers between them.
class TarSamples final : public Samples {
 public:
  explicit TarSamples(proto::TarIndex index) : index_(std::move(index)) {}

  uint64_t size() const override { return index_.key_ends_size(); }
  bool is_indexed() const override { return true; }

  Location Locate(uint64_t index) const override {
    const auto [first, end] = Members(index);
    return {.file = RunOf(index_.sample_ends(), index),
            .offset = index_.offsets(first),
            .length = index_.offsets(end - 1) + index_.lengths(end - 1) - index_.offsets(first)};
  }

  std::string Suffix(uint64_t index) const override {
    const uint64_t start = StartOf(index_.key_ends(), index);
    return "/" + index_.keys().substr(start, StartOf(index_.key_ends(), index + 1) - start);
  }

  Sample Make(uint64_t index, Buffer bytes) const override {
    Sample sample;
    const auto [first, end] = Members(index);
    for (int i = first; i < end; ++i) {
      sample.members.push_back({.extension = index_.extensions(static_cast<int>(index_.kinds(i))),
                                .contents = PartOf(bytes, index_.offsets(i) - index_.offsets(first),
                                                   index_.lengths(i))});
    }
    return sample;
  }

 private:
  std::pair<int, int> Members(uint64_t index) const {
    return {StartOf(index_.member_ends(), index), StartOf(index_.member_ends(), index + 1)};
  }

  const proto::TarIndex index_;
};

absl::StatusOr<std::vector<uint64_t>> CountRecords(const FileList& list,
                                                   const proto::SampleFormat::Records& format) {
  if (format.size() == 0) return Error(EINVAL, "a record must have at least one byte");
  std::vector<uint64_t> ends;
  uint64_t total = 0;
  for (uint64_t file = 0; file < list.size(); ++file) {
    ASSIGN_OR_RETURN(const uint64_t size, list.SizeOf(file));
    total += (size - std::min(size, format.header())) / format.size();
    if (total > kMaxFileSize / 2) return Error(EOVERFLOW, "a dataset has fewer than 2^62 samples");
    ends.push_back(total);
  }
  return ends;
}

}  // namespace

absl::StatusOr<std::shared_ptr<const Samples>> Samples::Cut(FileSystem& files, Context& context,
                                                            const FileList& list,
                                                            const proto::SampleFormat& format) {
  if (format.has_records()) {
    ASSIGN_OR_RETURN(std::vector<uint64_t> ends, CountRecords(list, format.records()));
    return std::make_shared<Records>(format.records(), std::move(ends));
  }
  if (!format.tar()) return std::make_shared<WholeFiles>(list.size());
  ASSIGN_OR_RETURN(proto::TarIndex index, IndexShards(files, context, list));
  return std::make_shared<TarSamples>(std::move(index));
}

}  // namespace millrace::client
