// Every change to the database is a batch, and passes through the journal.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"

namespace millrace::metad {

struct Write {
  std::string key;
  std::optional<std::string> value;  // Absent to delete the key.
};

// It takes effect whole or not at all. Of two writes to one key, the later counts.
using Batch = std::vector<Write>;

// Thread-safe. A power cut loses only the newest batches, and none that was synced.
class Journal {
 public:
  virtual ~Journal() = default;

  // On success the batch is visible in the database. Unless the journal is shared, it also
  // outlives this process.
  virtual absl::Status Append(const Batch& batch) = 0;

  // Makes every batch durable that was visible before the call.
  virtual absl::Status Sync() = 0;

  // Grows with each batch, at the moment when the batch becomes visible.
  virtual uint64_t position() const = 0;

  // Whether another metad may take over. It gets only what was synced.
  virtual bool is_shared() const { return false; }
  // Fails, and for good, before another can have taken over.
  virtual absl::Status CheckAuthority() const { return absl::OkStatus(); }
};

}  // namespace millrace::metad
