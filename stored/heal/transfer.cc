#include "stored/heal/transfer.h"

#include <algorithm>
#include <cstdint>
#include <future>
#include <memory>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "blob/read.h"
#include "blob/stripe_write.h"
#include "common/error.h"
#include "common/limits.h"
#include "common/patience.h"
#include "common/stripes.h"
#include "proto/chunks.pb.h"

namespace millrace::stored {
namespace {

constexpr uint64_t kStepBytes = 4 * kMiB;
constexpr int kAttempt = 1;  // Busy targets get more time than a client would give them at first.

// Writes that run side by side.
class Writes {
 public:
  Writes(const TransferContext& context, const blob::Blob& blob) : context_(context), blob_(blob) {}

  absl::Status Start(uint32_t chunk, const fabric::Slice& bytes,
                     std::span<const TargetId> targets) {
    proto::ChunkRequest request;
    blob::DescribeWrite(blob_, chunk, bytes.bytes(), request);
    for (const TargetId target : targets) {
      if (target == context_.self) {
        RETURN_IF_ERROR(StoreHere(request.write().chunks(0), bytes));
      } else {
        context_.targets.Call(
            target, request, bytes, kAttempt,
            [done = Expect()](const absl::Status& status, const proto::ChunkReply&) mutable {
              done.set_value(status);
            });
      }
    }
    return absl::OkStatus();
  }

  absl::Status Await() {
    absl::Status status;
    for (std::future<absl::Status>& outcome : std::exchange(outcomes_, {}))
      status.Update(outcome.get());
    return status;
  }

 private:
  std::promise<absl::Status> Expect() {
    std::promise<absl::Status> promise;
    outcomes_.push_back(promise.get_future());
    return promise;
  }

  absl::Status StoreHere(const proto::NewChunk& chunk, fabric::Slice blocks) {
    if (blocks.length % kBlockSize != 0) {
      fabric::Slice padded = {.length = RoundUp(blocks.length, kBlockSize)};
      ASSIGN_OR_RETURN(padded.buffer, context_.targets.Allocate(padded.length));
      std::ranges::fill(std::ranges::copy(blocks.bytes(), padded.bytes().begin()).out,
                        padded.bytes().end(), '\0');
      blocks = std::move(padded);
    }
    Write write;
    write.chunks.push_back(
        {.key = {.blob = blob_.id, .chunk = chunk.chunk()},
         .record = {.generation = chunk.generation(),
                    .length = chunk.length(),
                    .blob_offset = chunk.blob_offset(),
                    .checksums = {chunk.checksums().begin(), chunk.checksums().end()},
                    .stripe = StripePlace::FromProto(chunk)},
         .blocks = blocks.bytes()});
    ASSIGN_OR_RETURN(write.claim, context_.store.ClaimRoom(write.chunks));
    write.done = [done = Expect(), buffer = std::move(blocks.buffer)](absl::Status status) mutable {
      buffer.reset();
      done.set_value(std::move(status));
    };
    context_.store.Submit(std::move(write));
    return absl::OkStatus();
  }

  const TransferContext& context_;
  const blob::Blob& blob_;
  std::vector<std::future<absl::Status>> outcomes_;
};

class Transferer {
 public:
  Transferer(const TransferContext& context, blob::Blob from, blob::Blob to)
      : context_(context),
        from_(std::make_shared<const blob::Blob>(std::move(from))),
        to_(std::move(to)),
        writes_(context, to_) {}

  absl::Status Run(const proto::MoveOrder& order) {
    for (const proto::ChunkCopy& copy : order.rewrite())
      rewrite_.emplace(copy.chunk(), TargetId(copy.target()));
    absl::Status status = from_->stripes() == to_.stripes() ? CopyChunks() : CutAnew();
    status.Update(writes_.Await());
    return status;
  }

 private:
  std::vector<TargetId> DestinationsOf(uint32_t chunk) const {
    // Copies that stay while others go are written too, which verifies them.
    const bool writes_all = to_.copies < from_->copies || to_.columns() != from_->columns();
    std::vector<TargetId> destinations;
    for (const TargetId target : to_.TargetsOf(chunk)) {
      if (writes_all || std::ranges::count(from_->TargetsOf(chunk), target) == 0 ||
          rewrite_.contains({chunk, target})) {
        destinations.push_back(target);
      }
    }
    return destinations;
  }

  // The last step's writes overlap this read.
  absl::Status Await(blob::Read& read) {
    Patience patience(absl::InfiniteDuration());  // Each call to a target has its own.
    RETURN_IF_ERROR(read.Await(patience));
    RETURN_IF_ERROR(writes_.Await());
    return context_.pace();
  }

  absl::Status CopyChunks() {
    const Stripes stripes = to_.stripes();
    for (uint32_t next = stripes.first_chunk; next < stripes.end_chunk();) {
      std::vector<uint32_t> chunks;
      for (; next < stripes.end_chunk() && chunks.size() * stripes.chunk_size < kStepBytes;
           ++next) {
        if (stripes.LengthOf(next) != 0 && !DestinationsOf(next).empty()) chunks.push_back(next);
      }
      if (chunks.empty()) break;
      const auto read = blob::Read::StartChunks(context_.targets, from_, chunks, kAttempt);
      RETURN_IF_ERROR(Await(*read));
      for (size_t i = 0; i < chunks.size(); ++i) {
        ASSIGN_OR_RETURN(const fabric::Slice bytes, read->SliceOf(i));
        RETURN_IF_ERROR(writes_.Start(chunks[i], bytes, DestinationsOf(chunks[i])));
      }
    }
    return absl::OkStatus();
  }

  absl::StatusOr<fabric::Slice> Join(const blob::Read& read, size_t range, uint64_t length) const {
    std::vector<std::span<const char>> parts;
    RETURN_IF_ERROR(read.Collect(range, parts));
    fabric::Slice piece = {.length = length};
    ASSIGN_OR_RETURN(piece.buffer, context_.targets.Allocate(length));
    char* at = piece.buffer->data();
    for (const std::span<const char> part : parts) at = std::ranges::copy(part, at).out;
    return piece;
  }

  absl::Status WriteStripe(uint32_t first_piece, std::span<const fabric::Slice> pieces) {
    const Stripes stripes = to_.stripes();
    const uint32_t first = stripes.ChunkOfPiece(first_piece);
    ASSIGN_OR_RETURN(const std::vector<fabric::Slice> parity,
                     blob::ParityOf(context_.targets, stripes, pieces));
    for (uint32_t shard = 0; shard < stripes.stripe_chunks(); ++shard) {
      if (stripes.LengthOf(first + shard) == 0) continue;
      const fabric::Slice& bytes =
          shard < pieces.size() ? pieces[shard] : parity[shard - stripes.stripe_pieces()];
      RETURN_IF_ERROR(writes_.Start(first + shard, bytes, to_.TargetsOf(first + shard)));
    }
    return absl::OkStatus();
  }

  absl::Status CutAnew() {
    const Stripes stripes = to_.stripes();
    const uint64_t step = RoundUp(kStepBytes, stripes.stripe_bytes());
    for (uint64_t begin = 0; begin < to_.size; begin += step) {
      std::vector<blob::Range> ranges;
      for (uint64_t at = begin; at < std::min(begin + step, to_.size); at += to_.chunk_size) {
        ranges.push_back({.blob = from_,
                          .offset = at,
                          .length = std::min<uint64_t>(to_.chunk_size, to_.size - at)});
      }
      const auto read = blob::Read::Start(context_.targets, ranges, kAttempt);
      RETURN_IF_ERROR(Await(*read));
      std::vector<fabric::Slice> pieces;
      for (size_t i = 0; i < ranges.size(); ++i) {
        ASSIGN_OR_RETURN(pieces.emplace_back(), Join(*read, i, ranges[i].length));
        if (pieces.size() < stripes.stripe_pieces() && i + 1 < ranges.size()) continue;
        RETURN_IF_ERROR(WriteStripe(ranges[i + 1 - pieces.size()].offset / to_.chunk_size, pieces));
        pieces.clear();
      }
    }
    return absl::OkStatus();
  }

  const TransferContext& context_;
  const std::shared_ptr<const blob::Blob> from_;
  const blob::Blob to_;
  std::set<std::pair<uint32_t, TargetId>> rewrite_;
  Writes writes_;
};

}  // namespace

absl::Status Transfer(const TransferContext& context, const proto::MoveOrder& order) {
  ASSIGN_OR_RETURN(blob::Blob from, blob::Blob::FromProto(order.from()));
  ASSIGN_OR_RETURN(blob::Blob to, blob::Blob::FromProto(order.to()));
  if (from.id != to.id || from.size != to.size || to.generation <= from.generation) {
    return Error(EINVAL, "the order is not to move one blob to a later placement");
  }
  return Transferer(context, std::move(from), std::move(to)).Run(order);
}

}  // namespace millrace::stored
