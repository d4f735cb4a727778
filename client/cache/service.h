// The mount's side of protocol.h.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "blob/memory_budget.h"
#include "client/cache/local_cache.h"
#include "client/cache/protocol.h"
#include "client/metadata/session.h"

namespace millrace::cache {

// Thread-safe. It believes nothing that it is told.
class Service {
 public:
  // The bytes that follow a reply.
  struct Served {
    // At most a few hundred pieces for each MiB.
    std::vector<std::span<const char>> Slice(uint64_t offset, uint64_t length) const;

    std::vector<std::span<const char>> pieces;
    uint64_t size = 0;
    std::unique_ptr<LocalRead> owner;
    blob::MemoryBudget::Charge charge;
  };

  Service(std::shared_ptr<Store> store, std::string_view cluster, blob::Targets& targets,
          client::Session& session);

  // EINVAL if the question makes no sense, EXDEV if it is for another cluster, and EAGAIN while too
  // much is waiting to be read. The result must not outlive this.
  absl::StatusOr<std::shared_ptr<const Served>> Ask(const Question& question, Patience& patience,
                                                    Reply& reply);

  std::string DescribeStats() const;

 private:
  void FindRecords(std::span<PartedRead::Item* const> items, const Patience& patience);

  const std::shared_ptr<Store> store_;
  const uint64_t cluster_;
  blob::Targets& targets_;
  client::Session& session_;
  blob::MemoryBudget memory_;

  std::mutex mutex_;
  absl::flat_hash_map<BlobId, std::shared_ptr<const blob::Blob>> records_;  // Guarded by mutex_.
};

}  // namespace millrace::cache
