#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "proto/journal.pb.h"

namespace millrace::metad {

// A metad's place among several, as administrators see it. Thread-safe.
class Seat {
 public:
  virtual ~Seat() = default;

  // Fills in all but the name, the version and `leads`.
  virtual void Describe(proto::MetadState& state) const = 0;
  virtual absl::Status Reseed(uint64_t generation) = 0;
};

}  // namespace millrace::metad
