#include "common/flood_gate.h"

#include "absl/hash/hash.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

namespace millrace {
namespace {

constexpr size_t kMaxShapeLength = 256;

std::string ShapeOf(std::string_view line) {
  std::string shape;
  bool quoted = false;
  for (size_t i = 0; i < line.size() && shape.size() < kMaxShapeLength; ++i) {
    if (quoted && line[i] == '\\') {
      ++i;
    } else if (line[i] == '"') {
      quoted = !quoted;
    } else if (!quoted && !absl::ascii_isdigit(line[i])) {
      shape += line[i];
    }
  }
  return shape;
}

}  // namespace

bool FloodGate::Admit(std::string_view line, absl::Time now) {
  std::string key = ShapeOf(line);
  if (shapes_.size() >= kMaxShapes && !shapes_.contains(key)) key.clear();
  Shape& shape = shapes_.try_emplace(key, Shape{.since = now}).first->second;
  if (shape.passed_in_all < kMaxAlike && shape.passed[absl::HashOf(line)] < kMaxSame) {
    ++shape.passed[absl::HashOf(line)];
    ++shape.passed_in_all;
    return true;
  }
  ++shape.held_back;
  shape.last_held_back = line;
  return false;
}

std::vector<std::string> FloodGate::TakeSummaries(absl::Time now) {
  std::vector<std::string> summaries;
  absl::erase_if(shapes_, [&](const auto& entry) {
    const Shape& shape = entry.second;
    if (now - shape.since < kPeriod) return false;
    if (shape.held_back > 0) {
      summaries.push_back(
          absl::StrCat("left out ", shape.held_back, " more like this: ", shape.last_held_back));
    }
    return true;
  });
  return summaries;
}

}  // namespace millrace
