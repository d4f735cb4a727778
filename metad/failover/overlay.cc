#include "metad/failover/overlay.h"

#include <algorithm>
#include <mutex>

#include "metad/failover/group.h"

namespace millrace::metad {
namespace {

constexpr size_t kLongestKey = 512;

size_t SizeOf(std::string_view key, const std::optional<std::string>& value) {
  return key.size() + (value ? value->size() : 0);
}

// The greatest key below this one.
std::string KeyBefore(std::string key) {
  if (key.back() == '\0') return key.substr(0, key.size() - 1);
  key.back() = static_cast<char>(static_cast<uint8_t>(key.back()) - 1);
  return key.append(kLongestKey, '\xff');
}

// The last key in [floor, begin] that is left once the sorted `writes` are applied, or else
// `begin`.
absl::StatusOr<std::string> FindStart(const View& base, std::span<const Write> writes,
                                      std::string_view floor, std::string_view begin) {
  std::string start;
  for (const Write& write : writes) {
    if (write.value && write.key <= begin) start = write.key;
  }
  for (std::string limit(begin); limit >= floor;) {
    std::string found;
    const auto take = [&](std::string_view key, std::string_view) {
      found = key;
      return false;
    };
    RETURN_IF_ERROR(base.ScanFromBefore(floor, limit, limit + '\0', take));
    if (found <= start) break;
    if (!std::ranges::binary_search(writes, found, {}, &Write::key)) return found;
    limit = KeyBefore(std::move(found));
  }
  return start.empty() ? std::string(begin) : start;
}

absl::Status ScanMerged(const View& base, std::span<const Write> writes, std::string_view begin,
                        std::string_view end, View::Visitor visit) {
  auto next = std::ranges::lower_bound(writes, begin, {}, &Write::key);
  bool more = true;
  const auto visit_writes_below = [&](std::string_view limit) -> absl::Status {
    for (; more && next != writes.end() && next->key < limit; ++next) {
      if (!next->value) continue;
      ASSIGN_OR_RETURN(more, visit(next->key, *next->value));
    }
    return absl::OkStatus();
  };
  const auto visit_stored = [&](std::string_view key,
                                std::string_view value) -> absl::StatusOr<bool> {
    RETURN_IF_ERROR(visit_writes_below(key));
    if (!more) return false;
    if (next != writes.end() && next->key == key) {
      const Write& newer = *next++;
      if (!newer.value) return true;
      value = *newer.value;
    }
    ASSIGN_OR_RETURN(more, visit(key, value));
    return more;
  };
  RETURN_IF_ERROR(base.Scan(begin, end, visit_stored));
  return visit_writes_below(end);
}

}  // namespace

void Overlay::Add(const Batch& batch) {
  const std::scoped_lock lock(mutex_);
  ++position_;
  for (const Write& write : batch) {
    const auto [at, is_new] = pending_.try_emplace(write.key);
    if (!is_new) bytes_ -= SizeOf(write.key, at->second.value);
    at->second = {.value = write.value, .position = position_};
    bytes_ += SizeOf(write.key, write.value);
  }
}

uint64_t Overlay::position() const {
  const std::shared_lock lock(mutex_);
  return position_;
}

size_t Overlay::bytes() const {
  const std::shared_lock lock(mutex_);
  return bytes_;
}

uint64_t Overlay::Collect(uint64_t after, std::string& group) const {
  const std::shared_lock lock(mutex_);
  for (const auto& [key, pending] : pending_) {
    if (pending.position > after) AddToGroup(key, pending.value, group);
  }
  return position_;
}

void Overlay::Settle(std::shared_ptr<const View> base, uint64_t position) {
  const std::scoped_lock lock(mutex_);
  base_.swap(base);
  absl::erase_if(pending_, [&](const auto& entry) {
    if (entry.second.position > position) return false;
    bytes_ -= SizeOf(entry.first, entry.second.value);
    return true;
  });
}

std::unique_ptr<View> Overlay::Snapshot() const {
  const std::shared_lock lock(mutex_);
  auto copy = std::make_unique<Overlay>(base_, position_);
  copy->pending_ = pending_;
  return copy;
}

absl::StatusOr<bool> Overlay::Get(std::string_view key, std::string& value) const {
  std::shared_lock lock(mutex_);
  if (const auto found = pending_.find(key); found != pending_.end()) {
    if (found->second.value) value = *found->second.value;
    return found->second.value.has_value();
  }
  const std::shared_ptr<const View> base = base_;
  lock.unlock();
  return base->Get(key, value);
}

absl::Status Overlay::GetMany(Table table, std::span<const uint64_t> ids, Finder visit) const {
  absl::btree_map<size_t, std::optional<std::string>> newer;  // By index.
  std::shared_lock lock(mutex_);
  for (size_t i = 0; i < ids.size() && !pending_.empty(); ++i) {
    const auto found = pending_.find(Key(table, ids[i]));
    if (found != pending_.end()) newer[i] = found->second.value;
  }
  const std::shared_ptr<const View> base = base_;
  lock.unlock();

  for (const auto& [index, value] : newer) {
    if (value) RETURN_IF_ERROR(visit(index, *value));
  }
  return base->GetMany(table, ids, [&](size_t index, std::string_view value) {
    return newer.contains(index) ? absl::OkStatus() : visit(index, value);
  });
}

absl::Status Overlay::ScanFromBefore(std::string_view floor, std::string_view begin,
                                     std::string_view end, Visitor visit) const {
  if (begin >= end) return absl::OkStatus();
  Batch writes;
  std::shared_lock lock(mutex_);
  for (auto at = pending_.lower_bound(floor); at != pending_.end() && at->first < end; ++at) {
    writes.push_back({.key = at->first, .value = at->second.value});
  }
  const std::shared_ptr<const View> base = base_;
  lock.unlock();

  if (writes.empty()) return base->ScanFromBefore(floor, begin, end, visit);
  if (floor == begin) return ScanMerged(*base, writes, begin, end, visit);
  ASSIGN_OR_RETURN(const std::string start, FindStart(*base, writes, floor, begin));
  return ScanMerged(*base, writes, start, end, visit);
}

}  // namespace millrace::metad
