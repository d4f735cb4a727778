#include "common/load.h"

#include "absl/numeric/int128.h"
#include "common/limits.h"

namespace millrace {

void AddLoad(proto::Load& sum, const proto::Load& load, uint64_t part, uint64_t whole) {
  const auto share = [&](uint64_t amount) {
    if (part == whole) return amount;
    return absl::Uint128Low64(((absl::uint128(amount) * part) + (whole / 2)) / whole);
  };
  sum.set_read_bytes(sum.read_bytes() + share(load.read_bytes()));
  sum.set_written_bytes(sum.written_bytes() + share(load.written_bytes()));
  sum.set_operations(sum.operations() + share(load.operations()));
  sum.set_errors(sum.errors() + share(load.errors()));
  sum.set_wait_us(sum.wait_us() + share(load.wait_us()));
  sum.set_loader_us(sum.loader_us() + share(load.loader_us()));
  sum.set_loader_wait_us(sum.loader_wait_us() + share(load.loader_wait_us()));
  sum.set_busy_us(sum.busy_us() + share(load.busy_us()));
}

double WeightOf(const proto::Load& load) {
  constexpr double kOperationBytes = 64 * kKiB;
  return static_cast<double>(load.read_bytes()) + static_cast<double>(load.written_bytes()) +
         (static_cast<double>(load.operations()) * kOperationBytes);
}

}  // namespace millrace
