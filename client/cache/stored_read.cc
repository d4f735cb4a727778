#include "client/cache/stored_read.h"

namespace millrace::cache {
namespace {

class DirectRead final : public StoredRead {
 public:
  explicit DirectRead(std::shared_ptr<blob::Read> read) : read_(std::move(read)) {}

  absl::Status Await(Patience& patience) override { return read_->Await(patience); }
  bool AwaitFor(absl::Duration limit) override { return read_->AwaitFor(limit); }
  size_t Hedge() override { return read_->Hedge(); }
  absl::Status Collect(size_t range, std::vector<std::span<const char>>& bytes) const override {
    return read_->Collect(range, bytes);
  }

 private:
  const std::shared_ptr<blob::Read> read_;
};

}  // namespace

std::shared_ptr<StoredRead> StartRead(blob::Targets& targets, NodeCache* cache,
                                      std::span<const blob::Range> ranges, int attempt) {
  if (cache != nullptr) return cache->Start(targets, ranges, attempt);
  return std::make_shared<DirectRead>(blob::Read::Start(targets, ranges, attempt));
}

}  // namespace millrace::cache
