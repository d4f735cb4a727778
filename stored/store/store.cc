#include "stored/store/store.h"

#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <future>

#include "absl/container/flat_hash_set.h"
#include "common/error.h"

namespace millrace::stored {
namespace {

// Large enough to make the flushes cheap, and small enough for the network to fill the next group
// while the drive takes this one.
constexpr uint64_t kGroupBytes = 8 * kMiB;
constexpr auto kTidyInterval = std::chrono::seconds(1);
constexpr size_t kMaxRecentBlobs = size_t{1} << 16;
constexpr size_t kChunksPerHoldingsPage = 8192;

void Include(const ChunkKey& key, uint32_t generation, Holding& holding) {
  holding = {.blob = key.blob,
             .generation = std::max(holding.generation, generation),
             .last_chunk = std::max(holding.last_chunk, key.chunk),
             .chunks = holding.chunks};
}

std::vector<Location> MergeNeighbours(std::span<const Location> holes) {
  std::vector<Location> merged;
  for (const Location& hole : holes) {
    if (!merged.empty() && merged.back().Precedes(hole)) {
      merged.back().size += hole.size;
    } else {
      merged.push_back(hole);
    }
  }
  return merged;
}

}  // namespace

Store::Store(const Ledger::Options& options, Drive& drive, std::unique_ptr<IoQueue> queue,
             Index& index, Complaints& complaints)
    : drive_(drive),
      index_(index),
      complaints_(complaints),
      space_(options.capacity_bytes),
      ledger_(options, drive, std::move(queue), index, space_, complaints) {}

absl::StatusOr<std::unique_ptr<Store>> Store::Open(const Ledger::Options& options, Drive& drive,
                                                   Index& index, Complaints& complaints) {
  ASSIGN_OR_RETURN(std::unique_ptr<IoQueue> queue, drive.OpenQueue());
  std::unique_ptr<Store> store(new Store(options, drive, std::move(queue), index, complaints));
  RETURN_IF_ERROR(store->ledger_.Open());
  store->thread_ = std::thread(&Store::Work, store.get());
  store->Reclaim().IgnoreError();  // It has complained, and reads do not depend on it.
  return store;
}

void Store::Stop() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_one();
  if (thread_.joinable()) thread_.join();
}

void Store::Work() {
  pthread_setname_np(pthread_self(), "ledger");
  auto next_tidy = std::chrono::steady_clock::now() + kTidyInterval;
  for (bool idle = true;;) {
    std::unique_lock lock(mutex_);
    const auto has_work = [this] { return !writes_.empty() || !tasks_.empty(); };
    wake_.wait_until(lock, next_tidy, [&] { return stopping_ || has_work(); });
    if (stopping_ && !has_work()) break;
    auto tasks = std::exchange(tasks_, {});
    std::vector<Write> group = TakeGroup();
    lock.unlock();

    for (auto& task : tasks) std::move(task)();
    if (!group.empty()) {
      idle = false;
      Finish(std::move(group));
    }
    if (const auto now = std::chrono::steady_clock::now(); now >= next_tidy) {
      ledger_.Tidy(std::exchange(idle, true));
      next_tidy = now + kTidyInterval;
    }
  }
  ledger_.Tidy(/*idle=*/true);
}

// A write that repeats a key starts the next group, and so finds the first one's chunk indexed.
std::vector<Write> Store::TakeGroup() {
  std::vector<Write> group;
  absl::flat_hash_set<ChunkKey> keys;
  for (uint64_t bytes = 0; !writes_.empty() && bytes < kGroupBytes; writes_.pop_front()) {
    const auto is_taken = [&](const NewChunk& chunk) { return keys.contains(chunk.key); };
    if (std::ranges::any_of(writes_.front().chunks, is_taken)) break;
    for (const NewChunk& chunk : writes_.front().chunks) {
      keys.insert(chunk.key);
      bytes += chunk.blocks.size();
    }
    group.push_back(std::move(writes_.front()));
  }
  return group;
}

void Store::Finish(std::vector<Write> group) {
  std::vector<absl::Status> outcomes = ledger_.Apply(group);
  {
    // Failed writes count too, since a failed commit may yet turn out to have taken effect.
    const std::scoped_lock lock(mutex_);
    for (Write& write : group) {
      write.claim = {};
      if (recent_.holdings.size() >= kMaxRecentBlobs) {
        recent_.complete = false;
        continue;
      }
      for (const NewChunk& chunk : write.chunks) {
        Include(chunk.key, chunk.record.generation, recent_.holdings[chunk.key.blob]);
      }
    }
  }
  for (size_t i = 0; i < group.size(); ++i) std::move(group[i].done)(std::move(outcomes[i]));
}

absl::StatusOr<Space::Claim> Store::ClaimRoom(std::span<const NewChunk> chunks) {
  uint64_t bytes = 0;
  for (const NewChunk& chunk : chunks) bytes += chunk.record.location().size;
  absl::StatusOr<Space::Claim> claim = space_.Take(bytes);
  const auto is_here = [this](const NewChunk& chunk) { return index_.Find(chunk.key).ok(); };
  if (!claim.ok() && std::ranges::all_of(chunks, is_here)) return Space::Claim();
  return claim;
}

void Store::Submit(Write write) {
  {
    const std::scoped_lock lock(mutex_);
    writes_.push_back(std::move(write));
  }
  wake_.notify_one();
}

// `change` must be safe to repeat. If it finds the file system full, its second try starts by
// recovering the index, which may spend the reserve.
absl::Status Store::RunOnLedger(absl::FunctionRef<absl::Status()> change) {
  std::promise<absl::Status> promise;
  std::future<absl::Status> outcome = promise.get_future();
  {
    const std::scoped_lock lock(mutex_);
    tasks_.emplace_back([this, change, promise = std::move(promise)]() mutable {
      absl::Status status = change();
      if (ErrnoOf(status) == ENOSPC) {
        ledger_.ReleaseReserve();
        status = change();
      }
      promise.set_value(std::move(status));
    });
  }
  wake_.notify_one();
  return outcome.get();
}

absl::Status Store::Delete(std::span<const DeleteOrder> orders) {
  while (!orders.empty()) {
    RETURN_IF_ERROR(RunOnLedger([&]() -> absl::Status {
      ASSIGN_OR_RETURN(const size_t count, ledger_.RecordDeletes(orders));
      orders = orders.subspan(count);
      return absl::OkStatus();
    }));
  }
  return absl::OkStatus();
}

absl::Status Store::Reclaim() {
  const std::scoped_lock lock(reclaim_mutex_);
  std::vector<Location> holes;
  RETURN_IF_ERROR(RunOnLedger([&]() -> absl::Status {
    ASSIGN_OR_RETURN(holes, ledger_.Holes());
    return absl::OkStatus();
  }));
  if (holes.empty()) return absl::OkStatus();
  readers_.Await();

  absl::Status outcome;
  std::vector<Location> punched;
  for (auto first = holes.begin(); first != holes.end();) {
    const auto last =
        std::ranges::upper_bound(first, holes.end(), first->container, {}, &Location::container);
    const absl::Status status = Punch(MergeNeighbours({first, last}));
    if (status.ok()) punched.insert(punched.end(), first, last);
    outcome.Update(status);
    first = last;
  }
  outcome.Update(RunOnLedger([&] { return ledger_.DropHoles(punched); }));
  if (outcome.ok()) {
    complaints_.Withdraw(Topic::kPunch);
  } else {
    complaints_.Raise(Topic::kPunch, std::string(outcome.message()));
  }
  return outcome;
}

absl::Status Store::Punch(std::span<const Location> holes) {
  absl::Status status = drive_.Punch(holes);
  if (ErrnoOf(status) == ENOSPC) {  // Splitting an extent can take a block.
    status = RunOnLedger([&] { return drive_.Punch(holes); });
  }
  if (ErrnoOf(status) == ENOTSUP) {
    complaints_.Raise(Topic::kNoPunching,
                      "the file system cannot punch holes, so space comes back only when a whole "
                      "container is empty; use ext4 or XFS");
    return absl::OkStatus();
  }
  return ErrnoOf(status) == ENOENT ? absl::OkStatus() : status;
}

absl::StatusOr<std::vector<Holding>> Store::Holdings(BlobId first, size_t limit) const {
  std::vector<Holding> holdings;
  size_t chunks = 0;
  const auto visit = [&](const ChunkKey& key, const ChunkRecord& record) {
    if (holdings.empty() || holdings.back().blob != key.blob) {
      if (holdings.size() == limit || chunks >= kChunksPerHoldingsPage) return false;
      holdings.emplace_back();
    }
    Include(key, record.generation, holdings.back());
    ++holdings.back().chunks;
    ++chunks;
    return true;
  };
  RETURN_IF_ERROR(index_.Scan({.blob = first}, BlobId(UINT64_MAX), visit));
  return holdings;
}

Store::RecentWrites Store::TakeRecentWrites() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(recent_, {});
}

Membership Store::membership() {
  Membership membership;
  RunOnLedger([&] {
    membership = ledger_.membership();
    return absl::OkStatus();
  }).IgnoreError();
  return membership;
}

absl::Status Store::Save(const Membership& membership) {
  return RunOnLedger([&] { return ledger_.Save(membership); });
}

}  // namespace millrace::stored
