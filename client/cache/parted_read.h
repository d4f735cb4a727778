// A read that takes what it can from a cache, and the rest from the targets.
#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "client/cache/part.h"
#include "client/cache/stored_read.h"

namespace millrace::cache {

// Thread-safe. It has no thread: whoever awaits it does its work. A subclass is the cache.
class PartedRead : public StoredRead {
 public:
  struct Item {
    Part part;
    std::shared_ptr<const blob::Blob> record = nullptr;  // Without one it cannot be fetched.
    std::span<const char> cached = {};                   // Its bytes, if the cache has given them.
    blob::Read* fetch = nullptr;                         // Or else what has its frames,
    size_t index = 0;                                    // as this range.
  };

  // The items, and where those of each range begin, and one past the last.
  struct Plan {
    static Plan For(std::span<const blob::Range> ranges);

    std::vector<Item> items;
    std::vector<size_t> first_item;
  };

  absl::Status Await(Patience& patience) final;
  bool AwaitFor(absl::Duration limit) final;
  size_t Hedge() final;
  absl::Status Collect(size_t range, std::vector<std::span<const char>>& bytes) const final;

 protected:
  PartedRead(blob::Targets& targets, Plan plan, int attempt)
      : targets_(targets), plan_(std::move(plan)), attempt_(attempt) {}

  std::span<Item> items() { return plan_.items; }

  // Memory that lives as long as the result, and is likely to have been used before.
  std::shared_ptr<char> Allocate(size_t size) const;

  // Asks the targets for the frames of these, each under its own grant. It is for constructors.
  void Fetch(std::vector<Item*> wanted);

 private:
  virtual absl::Status AwaitCache(Patience& /*patience*/) { return absl::OkStatus(); }
  virtual bool AwaitCacheFor(absl::Duration /*limit*/) { return true; }
  // These run once, in this order. The first sets `cached`, and gives the items that are to be
  // fetched after all.
  virtual std::vector<Item*> TakeFromCache() = 0;
  virtual void OnFetched() {}

  void FetchTogether(std::span<Item* const> wanted);
  void FinishWithCache();
  void Finish();

  blob::Targets& targets_;
  Plan plan_;
  const int attempt_;

  std::mutex working_;  // Guards the next two.
  bool has_taken_ = false;
  bool has_finished_ = false;

  std::mutex mutex_;  // Guards the next, which is final once has_taken_ is set.
  std::vector<std::shared_ptr<blob::Read>> fetches_;
};

}  // namespace millrace::cache
