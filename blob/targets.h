// A cluster's targets, as one client sees them: where they are, and how they are doing.
//
// A target is *suspect* from the moment a call to it fails until it answers again. Readers try it
// last and writers go around it, so one time-out is all that a dead target costs. Asking about a
// suspect sends it a ping now and then, which is how it is found to be back.
#pragma once

#include <unistd.h>

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/node_hash_map.h"
#include "absl/functional/any_invocable.h"
#include "absl/hash/hash.h"
#include "absl/status/statusor.h"
#include "blob/backlog.h"
#include "common/ids.h"
#include "common/trust/signer.h"
#include "fabric/caller.h"

namespace millrace::proto {
class Activity;
class ChunkReply;
class ChunkRequest;
class Pass;
class TargetInfo;
}  // namespace millrace::proto

namespace millrace::blob {

// Thread-safe.
class Targets {
 public:
  using OpenCaller =
      std::function<absl::StatusOr<std::unique_ptr<fabric::Caller>>(const fabric::Address&)>;

  struct Options {
    std::string cluster;

    // How long a target may be silent before a first attempt turns elsewhere.
    absl::Duration patience = absl::Seconds(2);

    // Hears of each copy that a reader finds missing or damaged. It must not block.
    std::function<void(BlobId, uint32_t chunk, TargetId, const Grant&)> report_bad_chunk;

    OpenCaller open_caller = fabric::Caller::Open;
    bool background = false;                         // No client waits for these calls.
    std::shared_ptr<const Signer> signer = nullptr;  // Whoever has the key grants itself all.
  };

  struct Description {
    std::string name;
    std::string host;
    bool up = false;
    bool closed = false;  // It is to get no new blobs.
    bool gone = false;    // Calls to it fail at once, with ENOENT.
  };

  // Bytes that are about to be asked of each target.
  using Planned = absl::flat_hash_map<TargetId, size_t>;

  // Gets the target's own errors, or EHOSTUNREACH if there was no usable answer. It runs on the
  // fabric's thread or inside Call, and must not block.
  using Callback = absl::AnyInvocable<void(const absl::Status&, const proto::ChunkReply&) &&>;

  explicit Targets(Options options) : options_(std::move(options)) {}
  ~Targets() { Close(); }

  // Fails the calls under way, and all later ones. No callback runs after it.
  void Close();

  // Takes in what metad says of a target.
  void Update(const proto::TargetInfo& info);
  void SetPass(const proto::Pass& pass);

  // The first use opens the fabric. EHOSTUNREACH if no target is known yet.
  absl::StatusOr<std::shared_ptr<fabric::Buffer>> Allocate(size_t size);

  // Each further `attempt` waits longer for a silent target, so that a slow one is not given up on.
  void Call(TargetId id, proto::ChunkRequest& request, fabric::Slice data, int attempt,
            Callback done);

  // The index of the best of `copies` whose bit is not set in `tried`: one that is not suspect, and
  // would be the first to finish what it has waiting. -1 if all have been tried.
  int Choose(std::span<const TargetId> copies, uint32_t tried, const Planned& planned = {});
  bool IsHealthy(TargetId id) const;
  bool AnyIsClosed(std::span<const TargetId> ids) const;

  // Whether `one` is in good health, and needs a small part of the time that `other` does for what
  // it has waiting.
  bool IsFarAhead(TargetId one, TargetId other) const;

  std::string provider() const;  // Empty until the fabric has been opened.
  std::vector<TargetId> Suspects();
  std::vector<TargetId> Ids() const;
  // Up to so many, and others each time. They are healthy if any is.
  std::vector<TargetId> Some(size_t count);
  size_t count() const;
  Description Describe(TargetId id) const;
  std::string Label(TargetId id) const;  // For messages.

  // Adds the calls since the last report. Targets beyond its limit have their turn in the next.
  void Report(proto::Activity& activity);

  void ReportBadChunk(BlobId blob, uint32_t chunk, TargetId target, const Grant& grant) const;

 private:
  // Calls that have not been reported. All but `failures` are of those that were answered.
  struct Tally {
    std::atomic<uint64_t> calls = 0;
    std::atomic<uint64_t> failures = 0;
    std::atomic<uint64_t> bytes = 0;
    std::atomic<uint64_t> wait_micros = 0;
    std::atomic<uint64_t> busy_micros = 0;
  };

  // A call that is under way.
  struct Sent {
    TargetId target;
    uint16_t port = 0;
    size_t bytes = 0;
    absl::Time at;
    bool waits_for_s3 = false;  // Its time then says nothing of the target.
  };

  struct Target {
    bool is_healthy() const { return !suspect && description.up; }
    const fabric::Address& AddressFor(size_t client) const;

    Description description;
    std::vector<fabric::Address> addresses;  // One for each of its workers.
    bool keeps_to_first = false;             // A call to another has failed.
    bool suspect = false;
    bool pinging = false;
    absl::Time next_ping;
    Backlog backlog;
    Tally tally;
  };

  // Close waits until every one of these has gone.
  struct Release {
    void operator()(fabric::Caller*) const;
    Targets* targets;
  };
  using CallerUse = std::unique_ptr<fabric::Caller, Release>;

  absl::StatusOr<CallerUse> GetCaller();
  absl::Status Open();
  void NoteOutcome(const Sent& sent, const absl::Status& failure, bool served);
  void PingSuspects();

  const Options options_;

  std::mutex opening_;  // Opening may wait for a thread that calls Update. Taken before mutex_.
  const size_t client_ = absl::HashOf(this, getpid());  // Spreads clients over a target's workers.
  std::atomic<size_t> turn_ = client_;
  std::atomic<uint32_t> last_reported_ = 0;

  // Calls share it. Only news of a target's address or health takes it alone.
  mutable std::shared_mutex mutex_;
  std::condition_variable_any unused_;
  std::atomic<size_t> users_ = 0;                  // It changes under mutex_.
  absl::node_hash_map<TargetId, Target> targets_;  // Guarded by mutex_. Only ever grows.
  std::unique_ptr<fabric::Caller> caller_;         // Guarded by mutex_.
  std::string provider_;                           // Guarded by mutex_.
  std::shared_ptr<const proto::Pass> pass_;        // Guarded by mutex_.
  bool closing_ = false;                           // Guarded by mutex_.
};

}  // namespace millrace::blob
