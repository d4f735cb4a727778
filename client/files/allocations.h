// Blob ids and placements, fetched from metad ahead of need so that a write waits for none.
#pragma once

#include <array>
#include <deque>
#include <map>
#include <memory>
#include <mutex>

#include "blob/targets.h"
#include "blob/writer.h"
#include "client/metadata/context.h"
#include "client/metadata/session.h"

namespace millrace::client {

// Thread-safe.
class Allocations {
 public:
  Allocations(Session& session, blob::Targets& targets) : session_(session), targets_(targets) {}

  // Hands out blobs of this layout, and fails with EIO once the registration has ended.
  std::unique_ptr<blob::Allocator> For(const Context& context, const proto::Layout& layout,
                                       uint64_t registration);

  // Gives back the spare blobs that are old, or lie on a target that is being drained, which waits
  // for them. It never waits itself.
  void Prune();

 private:
  class Source;

  // The spare blobs of one layout. Batches grow for as long as they are used up quickly.
  struct Pool {
    std::deque<blob::Blob> blobs;
    Session::CallPtr refill;
    uint64_t registration = 0;
    uint32_t batch = 1;
    absl::Time last_refill = absl::InfinitePast();
  };

  // These need mutex_.
  bool IsStale(const Pool& pool, const blob::Blob& blob) const;
  void GiveBack(Pool& pool, size_t count);
  static absl::Status Shelve(Pool& pool, const Answer& answer);

  Session& session_;
  blob::Targets& targets_;

  std::mutex mutex_;
  std::map<std::array<uint32_t, 4>, Pool> pools_;  // Guarded by mutex_.
};

}  // namespace millrace::client
