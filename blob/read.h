// Reading ranges of blobs.
//
// A read cuts its ranges at chunk boundaries, joins the pieces that touch and that one grant
// covers, picks a copy for each, and sends each target one request for all of its pieces. It checks
// every frame. A piece that fails moves on to its next copy, in a new buffer, until each copy has
// been tried once. With an erasure code it is computed from the same range of other shards instead.
// Whether to try again after that is up to the caller, who may first want a newer record.
//
// An offloaded blob has no copies. Any target fetches its pieces from the tier, and two are tried.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "blob/blob.h"
#include "blob/targets.h"
#include "common/patience.h"
#include "common/trust/grant.h"

namespace millrace::blob {

struct Range {
  std::shared_ptr<const Blob> blob;
  uint64_t offset = 0;
  uint64_t length = 0;
  Grant grant = {};
};

// Thread-safe. Dropping it does not stop it.
class Read : public std::enable_shared_from_this<Read> {
 public:
  // Never waits. `attempt` is as for Targets::Call.
  static std::shared_ptr<Read> Start(Targets& targets, std::span<const Range> ranges, int attempt);

  // The same for whole chunks, of parity too. Each counts as a range.
  static std::shared_ptr<Read> StartChunks(Targets& targets,
                                           const std::shared_ptr<const Blob>& blob,
                                           std::span<const uint32_t> chunks, int attempt);

  // Returns once every range has a result. It fails only if `patience` runs out.
  absl::Status Await(Patience& patience);

  // Waits for so long at most, and gives whether every range has a result.
  bool AwaitFor(absl::Duration limit);

  // Asks another copy too for each piece whose target has far more to do than that copy's, and
  // gives their number. The first answer counts.
  size_t Hedge();

  // After Await: appends the verified bytes of a range to `bytes`. They live as long as this read.
  // It fails with EHOSTUNREACH if a copy that may be good did not answer. Otherwise it is ENOENT if
  // a copy was missing, as happens when a blob is released, and EIO if all are damaged.
  absl::Status Collect(size_t range, std::vector<std::span<const char>>& bytes) const;

  // The same for a range that lies in one chunk, and starts a frame.
  absl::StatusOr<fabric::Slice> SliceOf(size_t range) const;

  Read(Targets& targets, int attempt) : targets_(targets), attempt_(attempt) {}

 private:
  // Whole frames of one chunk.
  struct Piece {
    std::shared_ptr<const Blob> blob;
    uint32_t chunk = 0;
    uint32_t offset = 0;
    uint32_t length = 0;
    Grant grant = {};
    Piece* serves = nullptr;  // If this is read only to compute that one.

    // Guarded by mutex_, until it is finished.
    uint32_t tried = 0;    // A bit for each copy.
    uint32_t pending = 0;  // How many of those have not answered.
    TargetId last_asked;
    bool finished = false;
    absl::Status failure;
    fabric::Slice bytes;
    uint32_t shards_tried = 0;   // A bit for each shard of its stripe.
    std::vector<Piece*> shards;  // What it is being computed from. None has failed.
  };
  using Pieces = std::vector<Piece*>;

  // What a range takes of a piece.
  struct Share {
    size_t piece = 0;
    uint32_t skip = 0;
    uint32_t take = 0;
  };

  // What is left to do once mutex_ is released.
  struct Next {
    Pieces ask;
    Pieces rebuild;
  };

  void Cut(std::span<const Range> ranges);
  void DispatchAll();
  void Dispatch(Next next);
  // The target to ask for the piece, if it is still to be asked for. Needs mutex_.
  TargetId Route(Piece& piece, const Targets::Planned& planned, Next& next);
  void Send(TargetId target, Pieces pieces, size_t size);
  void Receive(TargetId target, const Pieces& pieces, const fabric::Slice& data,
               const proto::ChunkReply& reply);
  absl::Status ReportBadCopy(const Piece& piece, TargetId target, int code);
  // Takes one copy's answer for each piece, and moves on to the next copy of those that failed.
  void Settle(const Pieces& pieces,
              absl::FunctionRef<absl::StatusOr<fabric::Slice>(size_t)> answer);
  // These need mutex_. A piece is concluded when it has its bytes, or no copy is left to ask.
  void Conclude(Piece& piece, Next& next);
  void Finish(Piece& piece);
  // Makes up the number of its shards. False if too few are left.
  bool AskOtherShards(Piece& piece, Pieces& ask);

  // tier_read.cc. The first is Route for a piece of an offloaded blob.
  TargetId RouteToTier(Piece& piece, const Targets::Planned& planned, Next& next);
  static void AskTierFor(const Piece& piece, proto::ChunkRequest& request);
  absl::Status TierFailure(const Piece& piece, TargetId target, int code,
                           const proto::ChunkReply& reply) const;

  void Rebuild(Piece& piece);

  Targets& targets_;
  const int attempt_;
  std::vector<Piece> pieces_;
  std::vector<Share> shares_;
  std::vector<size_t> first_share_;  // Of each range, and one past the last.

  std::mutex mutex_;
  std::condition_variable finished_;
  std::deque<Piece> shards_;        // Guarded by mutex_.
  size_t unfinished_ = 0;           // Guarded by mutex_.
  std::vector<TargetId> gateways_;  // Guarded by mutex_. Whom to ask for what is offloaded.
};

}  // namespace millrace::blob
