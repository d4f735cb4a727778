#include "blob/writer.h"

#include <algorithm>
#include <bit>
#include <condition_variable>
#include <cstring>
#include <iterator>
#include <mutex>

#include "absl/log/check.h"
#include "blob/stripe_write.h"
#include "common/error.h"
#include "common/limits.h"
#include "proto/chunks.pb.h"

namespace millrace::blob {
namespace {

constexpr size_t kSmallestBuffer = 16 * kKiB;
constexpr size_t kWindowBytes = 8 * kMiB;
// How long a full cluster may go on promising that space is about to come back.
constexpr absl::Duration kWaitForSpace = absl::Seconds(8);

}  // namespace

// The writing of one blob. The calls that are under way share it with the writer.
class Writer::Attempt : public std::enable_shared_from_this<Attempt> {
 public:
  struct Outcome {
    uint64_t durable_bytes = 0;
    std::deque<Stripe> rest;
    std::vector<TargetId> full;
  };

  Attempt(Blob blob, int number) : blob_(std::move(blob)), number_(number) {}

  const Blob& blob() const { return blob_; }

  absl::Status Send(Targets& targets, MemoryBudget& budget, Stripe& stripe) {
    Stripes stripes = blob_.stripes();
    const uint32_t index = sent_;
    const uint32_t first = index * stripes.stripe_chunks();
    // A blob of one chunk has copies instead of parity, on its first targets.
    const bool as_copies = stripes.is_coded() && index == 0 && stripe.pieces.size() == 1;
    if (as_copies) stripes.parity_shards = 0;
    ASSIGN_OR_RETURN(const std::vector<fabric::Slice> parity,
                     ParityOf(targets, stripes, stripe.pieces));

    std::vector<std::pair<uint32_t, fabric::Slice>> chunks;
    for (uint32_t i = 0; i < stripe.pieces.size(); ++i)
      chunks.emplace_back(first + i, stripe.pieces[i]);
    for (uint32_t i = 0; i < parity.size(); ++i) {
      chunks.emplace_back(first + stripes.data_shards + i, parity[i]);
    }
    const uint32_t copies = as_copies ? blob_.parity_shards + 1 : blob_.copies;
    {
      const std::scoped_lock lock(mutex_);
      pending_.push_back({.stripe = std::move(stripe),
                          .parity = {budget, parity.size() * chunks.front().second.length},
                          .copies_missing = copies * chunks.size()});
    }
    ++sent_;
    for (const auto& [chunk, bytes] : chunks) {
      proto::ChunkRequest request;
      DescribeWrite(blob_, chunk, bytes.bytes(), request);
      for (const TargetId target :
           as_copies ? std::span(blob_.targets).first(copies) : blob_.TargetsOf(chunk)) {
        targets.Call(target, request, bytes, number_,
                     [self = shared_from_this(), index, target](const absl::Status& status,
                                                                const proto::ChunkReply&) {
                       self->OnAnswer(index, target, status);
                     });
      }
    }
    return absl::OkStatus();
  }

  // Waits until at most `limit` stripes are pending, or the attempt has failed.
  absl::Status Await(size_t limit, Patience& patience) {
    std::unique_lock lock(mutex_);
    wake_at_ = limit;
    return patience.Await(changed_, lock, [&] { return Reached(); }, "the targets");
  }

  absl::Status failure() const {
    const std::scoped_lock lock(mutex_);
    return failure_;
  }

  // Answers that come after this count for nothing.
  Outcome End() {
    const std::scoped_lock lock(mutex_);
    Outcome outcome{.durable_bytes = durable_bytes_, .full = full_};
    for (Pending& pending : pending_) outcome.rest.push_back(std::move(pending.stripe));
    pending_.clear();
    return outcome;
  }

 private:
  struct Pending {
    Stripe stripe;
    MemoryBudget::Charge parity;
    size_t copies_missing = 0;
  };

  // Once a stripe has failed, those before it are still worth waiting for.
  bool Reached() const {
    return failure_.ok() ? pending_.size() <= wake_at_ : durable_stripes_ == first_failed_;
  }

  void OnAnswer(uint32_t index, TargetId target, const absl::Status& status) {
    std::unique_lock lock(mutex_);
    if (pending_.empty()) return;
    if (status.ok()) {
      --pending_[index - durable_stripes_].copies_missing;
    } else {
      failure_ = status;
      first_failed_ = std::min(first_failed_, index);
      if (ErrnoOf(status) == ENOSPC) full_.push_back(target);
    }
    for (; !pending_.empty() && pending_.front().copies_missing == 0; pending_.pop_front()) {
      for (const fabric::Slice& piece : pending_.front().stripe.pieces)
        durable_bytes_ += piece.length;
      ++durable_stripes_;
    }
    if (!Reached()) return;
    lock.unlock();
    changed_.notify_one();
  }

  const Blob blob_;
  const int number_;
  uint32_t sent_ = 0;

  mutable std::mutex mutex_;  // Guards all below.
  std::condition_variable changed_;
  std::deque<Pending> pending_;  // From the first stripe that is not durable.
  uint32_t durable_stripes_ = 0;
  uint64_t durable_bytes_ = 0;
  uint32_t first_failed_ = UINT32_MAX;
  absl::Status failure_;
  std::vector<TargetId> full_;
  size_t wake_at_ = 0;
};

Writer::Writer(Targets& targets, Allocator& allocator, MemoryBudget& budget, uint32_t chunk_size,
               uint32_t data_shards)
    : targets_(targets),
      allocator_(allocator),
      budget_(budget),
      chunk_size_(chunk_size),
      data_shards_(data_shards) {}

Writer::~Writer() {
  for (const WrittenBlob& blob : TakeBlobs()) allocator_.Abandon(blob.id);
}

absl::Status Writer::Append(std::span<const char> bytes, Patience& patience) {
  CHECK(!ended_ && size_ + bytes.size() <= kMaxBlobSize);
  if (behind_) RETURN_IF_ERROR(Drain(Window(), patience));
  while (!bytes.empty()) {
    const size_t count = std::min(bytes.size(), chunk_size_ - tail_.bytes.length);
    RETURN_IF_ERROR(MakeRoom(tail_.bytes.length + count, patience));
    std::memcpy(tail_.bytes.buffer->data() + tail_.bytes.length, bytes.data(), count);
    tail_.bytes.length += count;
    size_ += count;
    bytes = bytes.subspan(count);
    if (tail_.bytes.length == chunk_size_) {
      EndPiece();
      if (filling_.pieces.size() < data_shards_) continue;
      unsent_.push_back(std::exchange(filling_, {}));
      RETURN_IF_ERROR(Drain(Window(), patience));
      patience.NoteProgress();
    }
  }
  return absl::OkStatus();
}

absl::Status Writer::Finish(Patience& patience) {
  ended_ = true;
  if (tail_.bytes.length != 0) EndPiece();
  if (!filling_.pieces.empty()) unsent_.push_back(std::exchange(filling_, {}));
  return Drain(0, patience);
}

void Writer::EndPiece() {
  filling_.pieces.push_back(std::exchange(tail_.bytes, {}));
  filling_.charges.push_back(std::exchange(tail_.charge, {}));
}

std::vector<WrittenBlob> Writer::TakeBlobs() {
  ended_ = true;
  if (attempt_ != nullptr) EndBlob();
  unsent_.clear();
  filling_ = {};
  tail_ = {};
  return std::exchange(written_, {});
}

// The first chunk's buffer starts small and grows, since most streams are short.
absl::Status Writer::MakeRoom(size_t wanted, Patience& patience) {
  if (tail_.bytes.buffer != nullptr && tail_.bytes.buffer->size() >= wanted)
    return absl::OkStatus();
  const size_t grown = std::max({std::bit_ceil(wanted), kSmallestBuffer, 4 * tail_.bytes.length});
  const size_t size = size_ >= chunk_size_ ? chunk_size_ : std::min<size_t>(grown, chunk_size_);
  absl::StatusOr<std::shared_ptr<fabric::Buffer>> buffer = targets_.Allocate(size);
  while (ErrnoOf(buffer.status()) == EHOSTUNREACH) {
    RETURN_IF_ERROR(patience.Pause(buffer.status()));
    buffer = targets_.Allocate(size);
  }
  RETURN_IF_ERROR(buffer.status());
  if (tail_.bytes.length != 0) std::ranges::copy(tail_.bytes.bytes(), (*buffer)->data());
  tail_.bytes.buffer = *std::move(buffer);
  tail_.charge = MemoryBudget::Charge(budget_, size);
  return absl::OkStatus();
}

size_t Writer::Window() const {
  if (budget_.Spent()) return 0;
  if (budget_.HalfSpent()) return 1;
  const size_t pieces = std::max(data_shards_, 1U);
  const size_t rows =
      attempt_ ? attempt_->blob().columns() / attempt_->blob().stripes().stripe_chunks() : 0;
  return std::max(kWindowBytes / chunk_size_ / pieces, 2 * rows);
}

absl::Status Writer::Drain(size_t limit, Patience& patience) {
  behind_ = true;
  absl::Status failure;
  while (attempt_ != nullptr || !unsent_.empty()) {
    if (attempt_ == nullptr) {
      const absl::Status started = StartBlob(patience);
      // The time may have gone on the target, and have run out only while metad was being asked.
      RETURN_IF_ERROR(failure.ok() ? started : WithContext(started, failure.message()));
    }
    // Near the end of the space, chunks that pass a refused one would only waste what is left.
    const bool one_by_one = !full_.empty();
    while (!unsent_.empty() && attempt_->failure().ok()) {
      RETURN_IF_ERROR(attempt_->Send(targets_, budget_, unsent_.front()));
      unsent_.pop_front();
      if (one_by_one) RETURN_IF_ERROR(attempt_->Await(0, patience));
    }
    RETURN_IF_ERROR(attempt_->Await(limit, patience));
    failure = attempt_->failure();
    if (failure.ok()) break;
    EndBlob();
    if (ErrnoOf(failure) != ENOSPC) RETURN_IF_ERROR(patience.Pause(failure));
  }
  behind_ = false;
  return absl::OkStatus();
}

absl::Status Writer::StartBlob(Patience& patience) {
  while (true) {
    absl::StatusOr<Blob> blob = allocator_.Take(full_, patience);
    if (blob.ok()) {
      if (blob->chunk_size != chunk_size_ || blob->data_shards != data_shards_)
        return Error(EIO, "metad gave a blob of another layout");
      attempt_ = std::make_shared<Attempt>(*std::move(blob), fruitless_attempts_);
      return absl::OkStatus();
    }
    const int code = ErrnoOf(blob.status());
    if (code != EAGAIN && code != EINPROGRESS) return blob.status();
    if (code == EINPROGRESS && patience.Waited() > kWaitForSpace) {
      return Error(ENOSPC, "the cluster is full");
    }
    full_.clear();  // They may have room by the next attempt.
    RETURN_IF_ERROR(patience.Pause(blob.status()));
  }
}

void Writer::EndBlob() {
  const BlobId id = attempt_->blob().id;
  Attempt::Outcome outcome = std::exchange(attempt_, nullptr)->End();
  if (outcome.durable_bytes == 0) {
    allocator_.Abandon(id);
    ++fruitless_attempts_;
  } else {
    written_.push_back(
        {.id = id, .size = outcome.durable_bytes, .has_surplus = !outcome.rest.empty()});
  }
  unsent_.insert(unsent_.begin(), std::make_move_iterator(outcome.rest.begin()),
                 std::make_move_iterator(outcome.rest.end()));
  for (const TargetId target : outcome.full) {
    if (std::ranges::find(full_, target) == full_.end()) full_.push_back(target);
  }
}

}  // namespace millrace::blob
