// The copies of manifests' indexes on this machine, so that a user's processes share one mapping.
//
// The cache is a directory that only its user can enter. A copy gets its name only when it is whole
// and durable, and never changes, so a crash leaves at most a draft. A lock on the draft lets one
// process fetch while the others wait. Copies are evicted by unlinking, which does not disturb
// those who have them mapped. Whenever the cache cannot be used, anonymous memory is.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "common/patience.h"
#include "common/unique_fd.h"

namespace millrace::client {

// Owns mapped memory.
class Mapping {
 public:
  explicit Mapping(std::string_view bytes) : bytes_(bytes) {}
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping();

  std::string_view bytes() const { return bytes_; }

 private:
  std::string_view bytes_;
};

// Thread-safe.
class ManifestCache {
 public:
  // Fills `buffer` from that offset of the index.
  using Fetch = absl::FunctionRef<absl::Status(uint64_t offset, std::span<char> buffer)>;

  // An empty `directory` stands for MILLRACE_MANIFEST_CACHE, or else one under /var/tmp.
  ManifestCache(std::string directory, uint64_t max_bytes);

  // `key` is a file name that no other bytes will ever have.
  absl::StatusOr<std::unique_ptr<Mapping>> Get(const std::string& key, uint64_t size, Fetch fetch,
                                               Patience& patience) const;

  // Waits for this user's other processes that have taken the same turn, unless that takes too
  // long.
  absl::StatusOr<UniqueFd> TakeTurn(const std::string& key, Patience& patience) const;

  // Null if there is no such copy.
  std::unique_ptr<Mapping> Find(const std::string& key) const;

  // For a copy that has been found damaged.
  void Discard(const std::string& key) const;

 private:
  // None unless it is ours alone.
  UniqueFd OpenDirectory() const;
  // Gives null if the cache is of no use.
  absl::StatusOr<std::unique_ptr<Mapping>> GetShared(const std::string& key, uint64_t size,
                                                     Fetch fetch, Patience& patience) const;
  void MakeRoom(int directory, uint64_t wanted) const;

  const std::string directory_;
  const uint64_t max_bytes_;
};

}  // namespace millrace::client
