#include "stored/store/ledger.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/clock.h"
#include "common/error.h"
#include "stored/store/read_back.h"

namespace millrace::stored {
namespace {

constexpr uint64_t kMaxPreallocation = 16 * kMiB;
constexpr size_t kChunksPerDelete = 2048;  // About how many are deleted while writes wait.
constexpr size_t kOrdersPerDelete = 1024;
constexpr absl::Duration kRecoveryInterval = absl::Milliseconds(500);

// What chunks leave free on the file system, for the index to grow and compact in.
uint64_t Headroom(uint64_t total_bytes) {
  return std::clamp(total_bytes / 64, 4 * kMiB, 256 * kMiB);
}

absl::Status OtherBytes(const ChunkKey& key) {
  return Error(EEXIST, absl::StrCat("chunk ", key.chunk, " of blob ", key.blob.value(),
                                    " is already stored with other bytes"));
}

}  // namespace

Ledger::Ledger(const Options& options, Drive& drive, std::unique_ptr<IoQueue> queue, Index& index,
               Space& space, Complaints& complaints)
    : options_(options),
      drive_(drive),
      queue_(std::move(queue)),
      index_(index),
      space_(space),
      complaints_(complaints),
      appender_(drive, *queue_, options.container_size),
      failure_(Error(EIO, "the index is not open")) {}

absl::Status Ledger::Open() {
  if (const absl::Status status = Recover(); !status.ok()) {
    if (ErrnoOf(status) != ENOSPC || !Load().ok()) return status;
    complaints_.Raise(Topic::kIndex, std::string(status.message()));
  }
  Tidy(/*idle=*/false);
  return absl::OkStatus();
}

absl::Status Ledger::Recover() {
  if (failure_.ok() || Clock::Real().Now() < next_recovery_) return failure_;
  absl::Status status = index_.Reopen();
  if (ErrnoOf(status) == ENOSPC) {
    ReleaseReserve();
    status = index_.Reopen();
  }
  if (status.ok()) status = Load();
  if (status.ok()) status = CutUnindexed();
  if (status.ok()) {
    complaints_.Withdraw(Topic::kIndex);
  } else {
    next_recovery_ = Clock::Real().Now() + kRecoveryInterval;
  }
  failure_ = status;
  Measure();
  return status;
}

absl::Status Ledger::Load() {
  ASSIGN_OR_RETURN(state_, index_.Summarize());
  used_bytes_ = 0;
  for (const auto& [container, record] : state_.containers) used_bytes_ += record.used_bytes;
  return absl::OkStatus();
}

absl::Status Ledger::CutUnindexed() {
  ASSIGN_OR_RETURN(const auto sizes, drive_.ListSizes());
  appender_.Abandon();
  for (const auto& [container, size] : sizes) {
    appender_.Abandon(container);
    const auto found = state_.containers.find(container);
    absl::Status status;
    if (found == state_.containers.end()) {
      status = drive_.Remove(container);
    } else if (size > found->second.end) {
      status = drive_.Truncate(container, found->second.end);
    }
    if (!status.ok()) complaints_.Raise(Topic::kDamagedContainer, std::string(status.message()));
  }
  for (const auto& [container, record] : state_.containers) {
    appender_.Abandon(container);
    if (const auto found = sizes.find(container);
        found == sizes.end() || found->second < record.end) {
      complaints_.Raise(Topic::kDamagedContainer,
                        absl::StrCat("container ", ContainerFileName(container),
                                     " is missing or cut short, so chunks have been lost"));
    }
  }
  return absl::OkStatus();
}

absl::Status Ledger::Commit(const Index::Changes& changes) {
  RETURN_IF_ERROR(failure_);
  failure_ = index_.Commit(changes);
  if (!failure_.ok()) {
    complaints_.Raise(Topic::kIndex, std::string(failure_.message()));
    return failure_;
  }
  state_.holes.insert(changes.put_holes.begin(), changes.put_holes.end());
  for (const Location& hole : changes.erase_holes) state_.holes.erase(hole);
  for (const auto& [container, record] : changes.containers) {
    ContainerRecord& known = state_.containers[container];
    used_bytes_ = used_bytes_ - known.used_bytes + record.used_bytes;
    known = record;
    if (record.used_bytes > 0) continue;
    state_.containers.erase(container);
    if (container == appender_.container()) appender_.Abandon();
    drive_.Remove(container).IgnoreError();  // It holds no blocks, and the next start tries again.
  }
  if (changes.membership) state_.membership = *changes.membership;
  Measure();
  return absl::OkStatus();
}

ContainerRecord& Ledger::Edit(ContainerId container, Index::Changes& changes) const {
  const auto found = state_.containers.find(container);
  const ContainerRecord known =
      found == state_.containers.end() ? ContainerRecord{} : found->second;
  return changes.containers.try_emplace(container, known).first->second;
}

void Ledger::Measure() {
  if (const absl::StatusOr<Drive::FileSystem> measured = drive_.Measure(); measured.ok()) {
    const uint64_t kept = Headroom(measured->total_bytes) + (reserve_held_ ? 0 : kReserveSize);
    const uint64_t free = measured->free_bytes + appender_.preallocated_bytes();
    spare_bytes_ = free - std::min(free, kept);
  }
  space_.Update(used_bytes_, spare_bytes_);
}

void Ledger::ReleaseReserve() {
  appender_.Trim();
  if (drive_.ReleaseReserve().ok()) reserve_held_ = false;
}

void Ledger::Tidy(bool idle) {
  if (idle) appender_.Trim();
  Measure();
  if (Recover().ok() && !reserve_held_ && spare_bytes_ > 0) {
    reserve_held_ = drive_.HoldReserve().ok();
    Measure();
  }
}

std::vector<absl::Status> Ledger::Apply(std::span<const Write> writes) {
  std::vector<absl::Status> outcomes(writes.size(), Recover());
  Plan plan;
  for (size_t i = 0; i < writes.size(); ++i) {
    if (outcomes[i].ok()) outcomes[i] = AddToPlan(writes[i], plan);
  }
  const absl::Status status = Execute(plan);
  for (absl::Status& outcome : outcomes) outcome.Update(status);
  return outcomes;
}

absl::Status Ledger::AddToPlan(const Write& write, Plan& plan) {
  std::vector<Append> appends;
  std::vector<std::pair<ChunkKey, ChunkRecord>> raised;
  std::vector<Location> replaced;
  for (const NewChunk& chunk : write.chunks) {
    absl::StatusOr<ChunkRecord> stored = index_.Find(chunk.key);
    if (ErrnoOf(stored.status()) == ENOENT) {
      appends.push_back({.chunk = &chunk, .generation = chunk.record.generation});
      continue;
    }
    RETURN_IF_ERROR(stored.status());
    ASSIGN_OR_RETURN(const bool intact, IsIntactCopy(chunk, *stored));
    const uint32_t generation = std::max(stored->generation, chunk.record.generation);
    if (!intact) {
      appends.push_back({.chunk = &chunk, .generation = generation});
      replaced.push_back(stored->location());
    } else if (stored->generation < generation) {
      stored->generation = generation;
      raised.emplace_back(chunk.key, *std::move(stored));
    }
  }
  std::ranges::move(appends, std::back_inserter(plan.appends));
  std::ranges::move(raised, std::back_inserter(plan.changes.put_chunks));
  std::ranges::move(replaced, std::back_inserter(plan.changes.put_holes));
  return absl::OkStatus();
}

// True if the drive has exactly the bytes of `chunk`, false if it had them and they have rotted.
absl::StatusOr<bool> Ledger::IsIntactCopy(const NewChunk& chunk, const ChunkRecord& stored) {
  if (stored.length != chunk.record.length || stored.blob_offset != chunk.record.blob_offset ||
      stored.checksums != chunk.record.checksums) {
    return OtherBytes(chunk.key);
  }
  const Blocks blocks = AllocateBlocks(chunk.blocks.size());
  if (!blocks) return Error(ENOMEM);
  if (!ReadsBackIntact(*queue_, chunk.key.blob, stored, blocks.get())) return false;
  const std::span<const char> bytes(blocks.get(), stored.length);
  if (!std::ranges::equal(bytes, chunk.blocks.first(stored.length))) return OtherBytes(chunk.key);
  return true;
}

absl::Status Ledger::Execute(Plan& plan) {
  Index::Changes& changes = plan.changes;
  if (plan.appends.empty()) return changes.put_chunks.empty() ? absl::OkStatus() : Commit(changes);

  std::vector<std::span<char>> runs;
  runs.reserve(plan.appends.size());
  for (const auto& [chunk, generation] : plan.appends) runs.push_back(chunk->blocks);
  uint64_t step = std::min(kMaxPreallocation, spare_bytes_ / 16);
  if (options_.capacity_bytes != 0) step = std::min(step, options_.capacity_bytes / 64);
  const absl::StatusOr<Location> written = appender_.Append(runs, step);
  if (!written.ok()) {
    Measure();
    const int code = ErrnoOf(written.status());
    const bool full = code == ENOSPC || code == EDQUOT;
    if (!full) complaints_.Raise(Topic::kWrite, std::string(written.status().message()));
    return Error(full ? ENOSPC : EIO, written.status().message());
  }

  uint64_t offset = written->offset;
  for (const auto& [chunk, generation] : plan.appends) {
    ChunkRecord& record = changes.put_chunks.emplace_back(chunk->key, chunk->record).second;
    record.generation = generation;
    record.container = written->container;
    record.offset = std::exchange(offset, offset + chunk->blocks.size());
  }
  ContainerRecord& container = Edit(written->container, changes);
  container.end = written->end();
  container.used_bytes += written->size;
  return Commit(changes);
}

absl::StatusOr<size_t> Ledger::RecordDeletes(std::span<const DeleteOrder> orders) {
  RETURN_IF_ERROR(Recover());
  Index::Changes changes;
  size_t count = 0;
  for (; count < std::min(orders.size(), kOrdersPerDelete) &&
         changes.erase_chunks.size() < kChunksPerDelete;
       ++count) {
    const DeleteOrder& order = orders[count];
    RETURN_IF_ERROR(index_.Scan({.blob = order.blob, .chunk = order.first_chunk}, order.blob,
                                [&](const ChunkKey& key, const ChunkRecord& record) {
                                  if (record.generation > order.generation ||
                                      order.keep.Covers(key.chunk))
                                    return true;
                                  changes.erase_chunks.push_back(key);
                                  changes.put_holes.push_back(record.location());
                                  return true;
                                }));
  }
  if (!changes.erase_chunks.empty()) RETURN_IF_ERROR(Commit(changes));
  return count;
}

absl::StatusOr<std::vector<Location>> Ledger::Holes() {
  RETURN_IF_ERROR(Recover());
  return std::vector<Location>(state_.holes.begin(), state_.holes.end());
}

absl::Status Ledger::DropHoles(std::span<const Location> holes) {
  RETURN_IF_ERROR(Recover());
  Index::Changes changes;
  for (const Location& hole : holes) {
    if (!state_.holes.contains(hole)) continue;  // A commit that seemed to fail has dropped it.
    changes.erase_holes.push_back(hole);
    ContainerRecord& container = Edit(hole.container, changes);
    container.used_bytes -= std::min(container.used_bytes, hole.size);
  }
  return changes.erase_holes.empty() ? absl::OkStatus() : Commit(changes);
}

absl::Status Ledger::Save(const Membership& membership) {
  RETURN_IF_ERROR(Recover());
  return membership == state_.membership ? absl::OkStatus() : Commit({.membership = membership});
}

}  // namespace millrace::stored
