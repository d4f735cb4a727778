#include "client/files/allocations.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "common/clock.h"
#include "common/error.h"

namespace millrace::client {
namespace {

constexpr uint32_t kMaxBatch = 128;
constexpr uint32_t kSmallestBatchFetchedAhead = 8;
// After this long, placements may not reflect new targets or free space.
constexpr absl::Duration kShelfLife = absl::Seconds(10);
constexpr absl::Duration kNewsAge = absl::Milliseconds(500);

}  // namespace

class Allocations::Source final : public blob::Allocator {
 public:
  Source(Allocations& owner, Pool& pool, proto::Request request, uint64_t registration)
      : owner_(owner), pool_(pool), request_(std::move(request)), registration_(registration) {}

  absl::StatusOr<blob::Blob> Take(std::span<const TargetId> full, Patience& patience) override {
    while (true) {
      const std::vector<TargetId> suspects = owner_.targets_.Suspects();
      std::unique_lock lock(owner_.mutex_);
      std::optional<blob::Blob> blob = PopUsable(suspects, full);
      if (blob) {
        if (pool_.refill == nullptr && pool_.batch >= kSmallestBatchFetchedAhead &&
            pool_.blobs.size() <= pool_.batch / 2) {
          pool_.refill = StartRefill(suspects, {});
        }
        return *std::move(blob);
      }
      const bool fetched_ahead = pool_.refill != nullptr;
      const Session::CallPtr refill =
          fetched_ahead ? std::exchange(pool_.refill, nullptr) : StartRefill(suspects, full);
      lock.unlock();
      const absl::Status stocked = Stock(refill, patience);
      // A refusal of a call made earlier says nothing about now.
      if (!stocked.ok() && (!fetched_ahead || ErrnoOf(stocked) == EINTR)) return stocked;
    }
  }

  void Abandon(BlobId blob) override {
    proto::Request request;
    request.mutable_abandon()->add_written(blob.value());
    owner_.session_.Start(std::move(request), registration_);
  }

 private:
  // Needs the owner's mutex.
  std::optional<blob::Blob> PopUsable(std::span<const TargetId> suspects,
                                      std::span<const TargetId> full) {
    if (pool_.registration < registration_) pool_ = {.registration = registration_};
    if (pool_.registration != registration_) return std::nullopt;
    const auto is_avoided = [&](TargetId target) {
      return std::ranges::count(suspects, target) + std::ranges::count(full, target) != 0;
    };
    const auto usable = std::ranges::find_if(pool_.blobs, [&](const blob::Blob& blob) {
      return !owner_.IsStale(pool_, blob) && std::ranges::none_of(blob.targets, is_avoided);
    });
    owner_.GiveBack(pool_, usable - pool_.blobs.begin());
    if (pool_.blobs.empty()) return std::nullopt;
    blob::Blob blob = std::move(pool_.blobs.front());
    pool_.blobs.pop_front();
    return blob;
  }

  // Needs the owner's mutex.
  Session::CallPtr StartRefill(std::span<const TargetId> suspects, std::span<const TargetId> full) {
    const bool busy = Clock::Real().Now() - pool_.last_refill < absl::Seconds(1);
    pool_.batch = busy && full.empty() ? std::min(2 * pool_.batch, kMaxBatch) : 1;
    proto::Request request = request_;
    proto::Allocate& call = *request.mutable_allocate();
    call.set_count(pool_.batch);
    for (const TargetId target : suspects) call.add_unreachable(target.value());
    for (const TargetId target : full) call.add_full(target.value());
    return owner_.session_.Start(std::move(request), registration_);
  }

  absl::Status Stock(const Session::CallPtr& refill, Patience& patience) {
    const absl::StatusOr<Answer> answer = owner_.session_.Await(refill, patience);
    const std::scoped_lock lock(owner_.mutex_);
    if (pool_.registration != registration_) return answer.status();
    if (ErrnoOf(answer.status()) == EINTR && pool_.refill == nullptr) pool_.refill = refill;
    RETURN_IF_ERROR(answer.status());
    return Shelve(pool_, *answer);
  }

  Allocations& owner_;
  Pool& pool_;
  const proto::Request request_;
  const uint64_t registration_;
};

absl::Status Allocations::Shelve(Pool& pool, const Answer& answer) {
  if (answer.response.allocated().empty()) return Error(EIO, "metad allocated no blob");
  for (const proto::BlobRecord& record : answer.response.allocated()) {
    ASSIGN_OR_RETURN(blob::Blob blob, blob::Blob::FromProto(record));
    pool.blobs.push_back(std::move(blob));
  }
  pool.last_refill = Clock::Real().Now();
  return absl::OkStatus();
}

bool Allocations::IsStale(const Pool& pool, const blob::Blob& blob) const {
  const absl::Duration age = Clock::Real().Now() - pool.last_refill;
  // What metad has only just given is good, even if our news of the targets is older.
  return age > kShelfLife || (age > kNewsAge && targets_.AnyIsClosed(blob.targets));
}

void Allocations::GiveBack(Pool& pool, size_t count) {
  if (count == 0) return;
  proto::Request unused;
  for (; count > 0; --count, pool.blobs.pop_front()) {
    unused.mutable_abandon()->add_unused(pool.blobs.front().id.value());
  }
  session_.Start(std::move(unused), pool.registration);
  pool.batch = 1;
}

void Allocations::Prune() {
  const std::scoped_lock lock(mutex_);
  for (auto& [layout, pool] : pools_) {
    if (pool.refill != nullptr && session_.IsAnswered(pool.refill)) {
      Patience none(absl::ZeroDuration());
      const absl::StatusOr<Answer> answer =
          session_.Await(std::exchange(pool.refill, nullptr), none);
      if (answer.ok()) Shelve(pool, *answer).IgnoreError();
    }
    if (std::ranges::any_of(pool.blobs, [&](const auto& blob) { return IsStale(pool, blob); })) {
      GiveBack(pool, pool.blobs.size());
    }
  }
}

std::unique_ptr<blob::Allocator> Allocations::For(const Context& context,
                                                  const proto::Layout& layout,
                                                  uint64_t registration) {
  proto::Request request = context.NewRequest();
  *request.mutable_allocate()->mutable_layout() = layout;
  const std::scoped_lock lock(mutex_);
  Pool& pool =
      pools_[{layout.copies(), layout.stripe_width(), layout.chunk_size(), layout.data_shards()}];
  return std::make_unique<Source>(*this, pool, std::move(request), registration);
}

}  // namespace millrace::client
