// Reading through the store, in the process that has it.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "client/cache/parted_read.h"
#include "client/cache/store.h"

namespace millrace::cache {

// What misses is offered to the store by whoever awaits it.
class LocalRead final : public PartedRead {
 public:
  // Gives items that have missed their records, if it can.
  using FindRecords = std::function<void(std::span<Item* const>)>;

  LocalRead(Store& store, blob::Targets& targets, Plan plan, int attempt, const Access& access = {},
            FindRecords find_records = nullptr);

  // Once it has been awaited: why something that was fetched has not been kept.
  const absl::Status& refusal() const { return refusal_; }

 private:
  struct Hit {
    Item* item;
    Store::Runs runs;
  };

  std::vector<Item*> TakeFromCache() override;
  void OnFetched() override;
  std::vector<Item*> WithRecords(std::vector<Item*> missed) const;

  Store& store_;
  const Access access_;
  const FindRecords find_records_;
  std::vector<Hit> hits_;
  std::vector<std::shared_ptr<char>> memory_;
  absl::Status refusal_;
};

// For the mount's own reads, whose permissions the kernel has checked.
class LocalCache final : public NodeCache {
 public:
  explicit LocalCache(std::shared_ptr<Store> store) : store_(std::move(store)) {}

  std::shared_ptr<StoredRead> Start(blob::Targets& targets, std::span<const blob::Range> ranges,
                                    int attempt) override {
    return std::make_shared<LocalRead>(*store_, targets, PartedRead::Plan::For(ranges), attempt);
  }

 private:
  const std::shared_ptr<Store> store_;
};

}  // namespace millrace::cache
