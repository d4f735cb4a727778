#include "common/erasure_code.h"

#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/error.h"
#include "common/limits.h"
#include "common/text.h"

namespace millrace {

absl::StatusOr<ErasureCode> ErasureCode::Parse(std::string_view text) {
  const std::pair<std::string_view, std::string_view> parts =
      absl::StrSplit(text, absl::MaxSplits('+', 1));
  ErasureCode code;
  if (absl::SimpleAtoi(parts.first, &code.data_shards) &&
      absl::SimpleAtoi(parts.second, &code.parity_shards) && code.data_shards >= kMinDataShards &&
      code.data_shards <= kMaxDataShards && code.parity_shards > 0 &&
      code.parity_shards < kMaxCopies) {
    return code;
  }
  return Error(
      EINVAL,
      absl::StrCat(Quote(text), " is no erasure code: give K+M, such as 4+2, with K from ",
                   kMinDataShards, " to ", kMaxDataShards, " and M from 1 to ", kMaxCopies - 1));
}

std::string ErasureCode::ToString() const { return absl::StrCat(data_shards, "+", parity_shards); }

}  // namespace millrace
