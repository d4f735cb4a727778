#include "client/cache/parted_read.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/clock.h"
#include "common/error.h"

namespace millrace::cache {
namespace {

// A sample in one piece is handed out without a copy.
void AppendJoining(std::span<const char> piece, size_t first,
                   std::vector<std::span<const char>>& bytes) {
  if (bytes.size() > first && bytes.back().data() + bytes.back().size() == piece.data()) {
    bytes.back() = {bytes.back().data(), bytes.back().size() + piece.size()};
  } else {
    bytes.push_back(piece);
  }
}

}  // namespace

PartedRead::Plan PartedRead::Plan::For(std::span<const blob::Range> ranges) {
  Plan plan;
  plan.items.reserve(ranges.size());
  for (const blob::Range& range : ranges) {
    plan.first_item.push_back(plan.items.size());
    const uint64_t end = range.offset + range.length;
    for (uint64_t at = range.offset; at < end; at = plan.items.back().part.end()) {
      const uint64_t stop = std::min(end, RoundDown(at, kMaxPartBytes) + kMaxPartBytes);
      plan.items.push_back({.part = {.blob = range.blob->id,
                                     .offset = static_cast<uint32_t>(at),
                                     .length = static_cast<uint32_t>(stop - at),
                                     .grant = range.grant},
                            .record = range.blob});
    }
  }
  plan.first_item.push_back(plan.items.size());
  return plan;
}

std::shared_ptr<char> PartedRead::Allocate(size_t size) const {
  if (const auto pooled = targets_.Allocate(size); pooled.ok()) return {*pooled, (*pooled)->data()};
  const auto plain = std::make_shared_for_overwrite<char[]>(size);
  return {plain, plain.get()};
}

// One blob::Read asks for frames once, under either of two grants that name them. Its success would
// then vouch for a grant that no target has seen, so such an item gets a read of its own.
void PartedRead::Fetch(std::vector<Item*> wanted) {
  std::erase_if(wanted, [](const Item* item) {
    return item->record == nullptr || item->part.end() > item->record->size;
  });
  std::ranges::sort(wanted, {},
                    [](const Item* item) { return std::pair(item->part.blob, item->part.offset); });
  std::vector<Item*> together;
  uint32_t end = 0;  // Of the frames so far, in the last one's blob.
  for (Item* item : wanted) {
    const Part& part = item->part;
    if (together.empty() || together.back()->part.blob != part.blob) end = 0;
    if (part.frames_begin() < end && part.grant != together.back()->part.grant) {
      FetchTogether({&item, 1});
    } else {
      together.push_back(item);
      end = std::max(end, part.frames_end());
    }
  }
  if (!together.empty()) FetchTogether(together);
}

void PartedRead::FetchTogether(std::span<Item* const> wanted) {
  std::vector<blob::Range> ranges;
  ranges.reserve(wanted.size());
  for (const Item* item : wanted) {
    const Part& part = item->part;
    const uint64_t end = std::min<uint64_t>(part.frames_end(), item->record->size);
    ranges.push_back({.blob = item->record,
                      .offset = part.frames_begin(),
                      .length = end - part.frames_begin(),
                      .grant = part.grant});
  }
  std::shared_ptr<blob::Read> fetch = blob::Read::Start(targets_, ranges, attempt_);
  for (size_t i = 0; i < wanted.size(); ++i) {
    wanted[i]->fetch = fetch.get();
    wanted[i]->index = i;
  }
  const std::scoped_lock lock(mutex_);
  fetches_.push_back(std::move(fetch));
}

void PartedRead::FinishWithCache() {
  const std::scoped_lock working(working_);
  if (!std::exchange(has_taken_, true)) Fetch(TakeFromCache());
}

void PartedRead::Finish() {
  const std::scoped_lock working(working_);
  if (!std::exchange(has_finished_, true)) OnFetched();
}

absl::Status PartedRead::Await(Patience& patience) {
  RETURN_IF_ERROR(AwaitCache(patience));
  FinishWithCache();
  for (const auto& fetch : fetches_) RETURN_IF_ERROR(fetch->Await(patience));
  Finish();
  return absl::OkStatus();
}

bool PartedRead::AwaitFor(absl::Duration limit) {
  const absl::Time deadline = Clock::Real().Now() + limit;
  if (!AwaitCacheFor(limit)) return false;
  FinishWithCache();
  for (const auto& fetch : fetches_) {
    if (!fetch->AwaitFor(deadline - Clock::Real().Now())) return false;
  }
  Finish();
  return true;
}

size_t PartedRead::Hedge() {
  const std::scoped_lock lock(mutex_);
  size_t count = 0;
  for (const auto& fetch : fetches_) count += fetch->Hedge();
  return count;
}

absl::Status PartedRead::Collect(size_t range, std::vector<std::span<const char>>& bytes) const {
  const size_t first = bytes.size();
  std::vector<std::span<const char>> frames;
  for (size_t i = plan_.first_item[range]; i < plan_.first_item[range + 1]; ++i) {
    const Item& item = plan_.items[i];
    const Part& part = item.part;
    if (!item.cached.empty()) {
      AppendJoining(item.cached, first, bytes);
      continue;
    }
    if (item.fetch == nullptr) {
      return Error(ENOENT, absl::StrCat("no such bytes are known of blob ", part.blob.value()));
    }
    frames.clear();
    RETURN_IF_ERROR(item.fetch->Collect(item.index, frames));
    uint64_t at = part.frames_begin();
    for (const std::span<const char> piece : frames) {
      const uint64_t begin = std::max<uint64_t>(at, part.offset);
      const uint64_t end = std::min<uint64_t>(at + piece.size(), part.end());
      AppendJoining(piece.subspan(begin - at, end - begin), first, bytes);
      at += piece.size();
    }
  }
  return absl::OkStatus();
}

}  // namespace millrace::cache
