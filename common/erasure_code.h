// An erasure code, as people type it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace millrace {

struct ErasureCode {
  // Reads "K+M". EINVAL names the limits.
  static absl::StatusOr<ErasureCode> Parse(std::string_view text);
  std::string ToString() const;
  bool operator==(const ErasureCode&) const = default;

  uint32_t data_shards = 0;
  uint32_t parity_shards = 0;
};

}  // namespace millrace
