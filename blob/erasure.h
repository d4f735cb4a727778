// The Reed-Solomon code of a stripe: isa-l's, with its Cauchy matrix, so that any K shards will do.
#pragma once

#include <cstdint>
#include <span>

#include "common/stripes.h"

namespace millrace::blob {

// The same range of some shard of a stripe. Bytes that an input lacks at its end count as zeros.
struct Shard {
  uint32_t index = 0;  // Those of data come before those of parity.
  std::span<char> bytes;
};

// Computes `outputs`, which are equally long, from K distinct `inputs`, which it only reads.
void ComputeShards(const Stripes& stripes, std::span<const Shard> inputs,
                   std::span<const Shard> outputs);

}  // namespace millrace::blob
