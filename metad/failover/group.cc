#include "metad/failover/group.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "common/error.h"

namespace millrace::metad {
namespace {

constexpr uint32_t kDeleted = UINT32_MAX;

struct WriteLengths {
  uint32_t key = 0;
  uint32_t value = 0;
};

absl::Status MalformedGroup() { return Error(EBADMSG, "an entry of etcd's journal is malformed"); }

}  // namespace

void AddToGroup(std::string_view key, const std::optional<std::string>& value, std::string& group) {
  const WriteLengths lengths{.key = static_cast<uint32_t>(key.size()),
                             .value = value ? static_cast<uint32_t>(value->size()) : kDeleted};
  group.append(reinterpret_cast<const char*>(&lengths), sizeof lengths).append(key);
  if (value) group += *value;
}

absl::StatusOr<Batch> MergeGroups(std::span<const std::string> groups) {
  using Value = std::optional<std::string_view>;
  absl::flat_hash_map<std::string_view, Value> latest;
  for (std::string_view rest : groups) {
    for (WriteLengths lengths; !rest.empty();) {
      if (rest.size() < sizeof lengths) return MalformedGroup();
      std::memcpy(&lengths, rest.data(), sizeof lengths);
      rest.remove_prefix(sizeof lengths);
      const size_t size = lengths.value == kDeleted ? 0 : lengths.value;
      if (rest.size() < lengths.key + size) return MalformedGroup();
      latest[rest.substr(0, lengths.key)] =
          lengths.value == kDeleted ? Value() : rest.substr(lengths.key, size);
      rest.remove_prefix(lengths.key + size);
    }
  }
  std::vector<std::pair<std::string_view, Value>> sorted(latest.begin(), latest.end());
  std::ranges::sort(sorted);
  Batch batch;
  batch.reserve(sorted.size() + 1);
  for (const auto& [key, value] : sorted)
    batch.emplace_back(std::string(key), std::optional<std::string>(value));
  return batch;
}

}  // namespace millrace::metad
