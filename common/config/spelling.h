// What a mistyped word was meant to be.
#pragma once

#include <algorithm>
#include <cctype>
#include <cstdint>
#include <numeric>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace millrace {

// How many letters must be added, dropped or replaced to make one the other, whatever their case.
inline size_t EditDistance(std::string_view one, std::string_view other) {
  std::vector<size_t> row(other.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const unsigned char letter : one) {
    size_t diagonal = row[0]++;
    for (size_t i = 0; i < other.size(); ++i) {
      const bool same = std::tolower(letter) == std::tolower(static_cast<unsigned char>(other[i]));
      const size_t cost = std::min({diagonal + (same ? 0 : 1), row[i] + 1, row[i + 1] + 1});
      diagonal = std::exchange(row[i + 1], cost);
    }
  }
  return row.back();
}

// ` (did you mean "NEAREST"?)`, or nothing if `word` is like none of `valid`.
template <typename Spellings>
std::string SuggestSpelling(std::string_view word, const Spellings& valid) {
  std::string_view nearest;
  size_t least = SIZE_MAX;
  for (const std::string_view spelling : valid) {
    const size_t distance = EditDistance(word, spelling);
    if (3 * distance <= 2 * std::max(word.size(), spelling.size()) && distance < least) {
      least = distance;
      nearest = spelling;
    }
  }
  return nearest.empty() ? "" : " (did you mean \"" + std::string(nearest) + "\"?)";
}

}  // namespace millrace
