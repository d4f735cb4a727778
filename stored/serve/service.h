#pragma once

#include <cstddef>
#include <functional>
#include <memory>

#include "absl/status/statusor.h"
#include "fabric/buffer.h"
#include "stored/complaints.h"
#include "stored/observations.h"
#include "stored/serve/cache.h"
#include "stored/serve/request.h"
#include "stored/store/store.h"

namespace millrace::stored {

struct Tiers;

// What the fabric's workers share. It must outlive their handlers and exchanges.
struct Service {
  Identity identity;
  Store& store;
  Cache& cache;
  Complaints& complaints;
  Observations& observations;
  std::function<absl::StatusOr<std::shared_ptr<fabric::Buffer>>(size_t)> allocate;
  Tiers* tiers = nullptr;
};

}  // namespace millrace::stored
