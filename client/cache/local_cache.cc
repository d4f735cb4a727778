#include "client/cache/local_cache.h"

#include <algorithm>

namespace millrace::cache {

LocalRead::LocalRead(Store& store, blob::Targets& targets, Plan plan, int attempt,
                     const Access& access, FindRecords find_records)
    : PartedRead(targets, std::move(plan), attempt),
      store_(store),
      access_(access),
      find_records_(std::move(find_records)) {
  std::vector<Item*> missed;
  for (Item& item : items()) {
    if (Store::Runs runs = store_.Find(item.part, access_); runs.empty()) {
      missed.push_back(&item);
    } else {
      hits_.push_back({.item = &item, .runs = std::move(runs)});
    }
  }
  Fetch(WithRecords(std::move(missed)));
}

std::vector<PartedRead::Item*> LocalRead::WithRecords(std::vector<Item*> missed) const {
  if (find_records_ && !missed.empty()) find_records_(missed);
  return missed;
}

std::vector<PartedRead::Item*> LocalRead::TakeFromCache() {
  uint64_t longest = 0;
  for (const Hit& hit : hits_) {
    for (const Store::Run& run : hit.runs) {
      if (run.direct) longest = std::max<uint64_t>(longest, run.length);
    }
  }
  const std::shared_ptr<char> scratch =
      longest == 0 ? nullptr : Allocate(Volume::ScratchFor(longest));
  std::vector<Item*> damaged;
  for (const Hit& hit : hits_) {
    const Part& part = hit.item->part;
    std::shared_ptr<char> frames = Allocate(part.frames_end() - part.frames_begin());
    if (store_.Load(part, hit.runs, frames.get(), scratch.get())) {
      hit.item->cached = {frames.get() + (part.offset - part.frames_begin()), part.length};
      memory_.push_back(std::move(frames));
    } else {
      damaged.push_back(hit.item);
    }
  }
  hits_.clear();  // They would keep the room of volumes that have been evicted.
  return WithRecords(std::move(damaged));
}

void LocalRead::OnFetched() {
  std::vector<std::span<const char>> chunks;
  for (const Item& item : items()) {
    chunks.clear();
    if (item.fetch == nullptr || !item.fetch->Collect(item.index, chunks).ok()) continue;
    Part part = item.part;
    part.offset = part.frames_begin();
    for (const std::span<const char> frames : chunks) {
      part.length = frames.size();
      refusal_.Update(store_.Put(part, frames, access_));
      part.offset += part.length;
    }
  }
}

}  // namespace millrace::cache
