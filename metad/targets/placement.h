// Chooses the targets of new blobs. In order of importance:
//
//  1. The copies of a column lie on distinct targets, spread evenly over hosts.
//  2. A blob uses each target as evenly as that allows.
//  3. Targets get blobs in proportion to their free space. For first columns, which hold all of a
//     small file, they take turns. Otherwise they are drawn at random.
#pragma once

#include <cstdint>
#include <random>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "common/ids.h"

namespace millrace::metad {

struct Candidate {
  TargetId id;
  uint32_t host = 0;  // Hosts are numbered from 0, without large gaps.
  uint64_t free_bytes = 0;
};

class Placement {
 public:
  explicit Placement(uint64_t seed) : random_(seed) {}

  // A table of columns with `copies` targets each. There must be at least that many candidates.
  // A `width` of 0 means one column for each candidate, up to 8.
  std::vector<TargetId> Place(std::span<const Candidate> candidates, uint32_t copies,
                              uint32_t width);

  // Distinct targets for the shards of a stripe, in random order, so that each has its share of
  // parity. The first few are as far apart as can be, since a small blob has its copies there.
  std::vector<TargetId> PlaceStripe(std::span<const Candidate> candidates, uint32_t shards);

 private:
  std::mt19937_64 random_;
  absl::flat_hash_map<TargetId, double> credit_;  // First columns due, less first columns given.
};

}  // namespace millrace::metad
