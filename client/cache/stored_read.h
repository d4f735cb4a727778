// Reading the stored bytes of blobs, from the targets or by way of the node's cache.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "blob/read.h"

namespace millrace::cache {

// Thread-safe. Each method is as in blob::Read.
class StoredRead {
 public:
  virtual ~StoredRead() = default;

  virtual absl::Status Await(Patience& patience) = 0;
  virtual bool AwaitFor(absl::Duration limit) = 0;
  virtual size_t Hedge() = 0;
  virtual absl::Status Collect(size_t range, std::vector<std::span<const char>>& bytes) const = 0;
};

// Thread-safe. What it lacks comes from the targets, and so do all errors.
class NodeCache {
 public:
  virtual ~NodeCache() = default;

  // The read must not be awaited once the cache or the targets are gone.
  virtual std::shared_ptr<StoredRead> Start(blob::Targets& targets,
                                            std::span<const blob::Range> ranges, int attempt) = 0;
};

// `cache` may be null. It never waits for a target.
std::shared_ptr<StoredRead> StartRead(blob::Targets& targets, NodeCache* cache,
                                      std::span<const blob::Range> ranges, int attempt);

}  // namespace millrace::cache
