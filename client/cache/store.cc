#include "client/cache/store.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_cat.h"
#include "common/error.h"
#include "common/text.h"
#include "common/warning.h"

namespace millrace::cache {
namespace {

constexpr uint64_t kVolumesWhenFull = 256;
constexpr uint64_t kMinVolumeBytes = 256 * kKiB;
constexpr size_t kMaxVolumes = 1024;       // Each has three descriptors.
constexpr uint64_t kMaxRecords = 1 << 24;  // Each takes about 100 bytes of memory.
constexpr uint64_t kShareForProofs = 512;  // Frames leave this part of the capacity free.
constexpr absl::Duration kTendingInterval = absl::Seconds(5);

bool IsOutOfRoom(const absl::Status& status) {
  return ErrnoOf(status) == ENOSPC || ErrnoOf(status) == EDQUOT;
}

bool IsTheDrivesFault(const absl::Status& status) {
  const int code = ErrnoOf(status);
  return IsOutOfRoom(status) || code == EIO || code == EROFS || code == EUCLEAN || code == EBADMSG;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Store>> Store::Open(Options options) {
  if (options.capacity < kMinCapacity) {
    return Error(EINVAL, "a cache needs at least " + FormatSize(kMinCapacity));
  }
  // Only now. A parent that goes later may have been the drive's, and its place is on another.
  std::error_code error;
  std::filesystem::create_directories(options.directory.parent_path(), error);
  auto store = std::make_unique<Store>(std::move(options));
  const std::scoped_lock writing(store->writing_);
  absl::Status attached = store->Attach();
  if (error && !attached.ok()) attached = Error(error.value());
  if (!attached.ok() && !IsTheDrivesFault(attached)) {
    return WithContext(attached,
                       "cannot keep a cache in " + Quote(store->options_.directory.native()));
  }
  store->Complain(store->trouble_ = attached);
  return store;
}

Store::Store(Options options)
    : options_(std::move(options)),
      volume_bytes_(std::max(options_.capacity / kVolumesWhenFull, kMinVolumeBytes)),
      policy_(volume_bytes_),
      ceiling_(options_.capacity),
      next_tending_(options_.clock->Now() + kTendingInterval),
      stats_{.capacity_bytes = options_.capacity} {}

Store::Stats Store::stats() const {
  const std::scoped_lock lock(mutex_);
  return stats_;
}

Store::Proof Store::ProofOf(const Part& part) {
  return {part.blob, part.grant.begin, part.grant.end, part.grant.tag};
}

// No two are the same, and none is before an earlier one.
Stamp Store::Now() { return last_stamp_ = std::max(last_stamp_ + 1, options_.clock->WallNanos()); }

// --- Reading -----------------------------------------------------------------------------------

Store::Index::iterator Store::FirstOverlapping(const Part& part) {
  auto entry = index_.upper_bound({part.blob, part.offset});
  if (entry != index_.begin()) {
    const auto before = std::prev(entry);
    const auto [blob, offset] = before->first;
    // A short frame takes the place of a whole one.
    if (blob == part.blob && offset + RoundUp(before->second.length, kFrameSize) > part.offset) {
      return before;
    }
  }
  const bool overlaps = entry != index_.end() && entry->first < std::pair(part.blob, part.end());
  return overlaps ? entry : index_.end();
}

Store::Runs Store::Find(const Part& part, const Access& access) {
  Runs runs;
  absl::InlinedVector<Shelf*, 1> shelves;
  std::unique_lock lock(mutex_);
  uint32_t at = part.frames_begin();
  for (auto next = FirstOverlapping(part); at < part.end() && next != index_.end(); ++next) {
    const auto [blob, offset] = next->first;
    const Entry& entry = next->second;
    if (blob != part.blob || offset > at || offset + entry.length <= at) break;
    if (access.doubted && !entry.shelf->proofs.contains(ProofOf(part))) break;
    const uint32_t end = std::min(offset + entry.length, part.frames_end());
    runs.push_back({.volume = entry.shelf->volume,
                    .position = entry.position + Volume::SpaceFor(at - offset),
                    .offset = at,
                    .length = end - at});
    shelves.push_back(entry.shelf);
    at = end;
  }
  // A cluster without a key has no grants, and only there do the targets honour an empty one.
  const bool oversteps =
      access.doubted && part.grant && !part.grant.Covers(part.offset, part.length);
  if (at < part.end() || oversteps) {
    ++stats_.misses;
    stats_.miss_bytes += part.length;
    return {};
  }
  ++stats_.hits;
  stats_.hit_bytes += part.length;

  const Stamp now = Now();
  absl::InlinedVector<const Volume*, 1> used;
  for (size_t i = 0; i < runs.size(); ++i) {
    Shelf& shelf = *shelves[i];
    const bool is_warmed = shelf.use.last < access.warming_since;
    if (is_warmed) shelf.use.last = now;
    if (Policy::NoteHit(shelf.use, runs[i].length, shelf.frames_bytes, now) || is_warmed) {
      used.push_back(shelf.volume.get());
    }
  }
  lock.unlock();
  for (Run& run : runs) {
    run.direct = run.volume->PrefersDirect(run.position, run.length);
    if (!run.direct) run.volume->Prefetch(run.position, run.length);
  }
  for (const Volume* volume : used) volume->NoteUse(now);
  return runs;
}

bool Store::Load(const Part& part, const Runs& runs, char* frames, char* scratch) {
  for (const Run& run : runs) {
    const absl::Status read = run.volume->Read(
        run.position, part.blob, run.offset,
        {frames + (run.offset - part.frames_begin()), run.length}, run.direct ? scratch : nullptr);
    if (read.ok()) continue;
    const std::scoped_lock writing(writing_);
    const auto shelf = std::ranges::find_if(
        shelves_, [&](const std::unique_ptr<Shelf>& one) { return one->volume == run.volume; });
    if (shelf != shelves_.end()) {
      Complain(WithContext(read, "dropping a damaged volume"));
      Drop(**shelf);
    }
    const std::scoped_lock lock(mutex_);
    --stats_.hits;
    ++stats_.misses;
    stats_.hit_bytes -= part.length;
    stats_.miss_bytes += part.length;
    return false;
  }
  return true;
}

// --- Writing -----------------------------------------------------------------------------------

absl::Status Store::Put(const Part& part, std::span<const char> frames, const Access& access) {
  const std::scoped_lock writing(writing_);
  if (options_.clock->Now() >= next_tending_) Tend();
  RETURN_IF_ERROR(trouble_);

  // What is here already, under whichever grant, is not stored again.
  for (Part rest = part; rest.length != 0;) {
    std::unique_lock lock(mutex_);
    const Stamp now = Now();
    const auto next = FirstOverlapping(rest);
    Part step = rest;
    if (next != index_.end() && next->first.second <= rest.offset) {
      Shelf& shelf = *next->second.shelf;
      const uint64_t end = next->first.second + RoundUp(next->second.length, kFrameSize);
      step.length = std::min<uint64_t>(end, rest.end()) - rest.offset;
      if (access.warming_since != 0) shelf.use.last = now;
      const bool is_proven = shelf.proofs.contains(ProofOf(part));
      const bool fits = stats_.used_bytes + kFrameSize <= ceiling_ && records_ < kMaxRecords;
      lock.unlock();
      if (!is_proven && !fits) return Error(ENOSPC);
      if (!is_proven) RETURN_IF_ERROR(Append(shelf, {.blob = part.blob, .grant = part.grant}, {}));
    } else {
      if (next != index_.end()) step.length = next->first.second - rest.offset;
      lock.unlock();
      const Stamp horizon =
          access.warming_since != 0 ? access.warming_since : policy_.NoteMiss(step, now);
      const std::span<const char> bytes = frames.subspan(step.offset - part.offset, step.length);
      const uint64_t ceiling = ceiling_;
      absl::Status admitted = Admit(step, bytes, horizon);
      if (ceiling_ < ceiling) admitted = Admit(step, bytes, horizon);  // The drive is full.
      RETURN_IF_ERROR(admitted);
    }
    rest.offset += step.length;
    rest.length -= step.length;
  }
  return absl::OkStatus();
}

absl::Status Store::Admit(const Part& part, std::span<const char> frames, Stamp horizon) {
  // Both files may gain a block.
  RETURN_IF_ERROR(MakeRoom(Volume::SpaceFor(part.length) + (2 * kFrameSize), horizon));
  if (filling_ == nullptr || filling_->volume->frames_bytes() >= volume_bytes_) {
    absl::StatusOr<std::shared_ptr<Volume>> volume = Volume::Create(*directory_, options_.cluster);
    if (!volume.ok()) {
      Complain(trouble_ = volume.status());
      return trouble_;
    }
    filling_ = shelves_.emplace_back(std::make_unique<Shelf>(*std::move(volume))).get();
  }
  return Append(*filling_, part, frames);
}

absl::Status Store::MakeRoom(uint64_t bytes, Stamp horizon) {
  const uint64_t limit = ceiling_ - (ceiling_ / kShareForProofs);
  while (true) {
    std::unique_lock lock(mutex_);
    if (stats_.used_bytes + bytes <= limit && shelves_.size() < kMaxVolumes &&
        records_ < kMaxRecords) {
      return absl::OkStatus();
    }
    const auto oldest = std::ranges::min_element(
        shelves_, {}, [](const std::unique_ptr<Shelf>& shelf) { return shelf->use.last; });
    if (bytes > limit || oldest == shelves_.end() || (*oldest)->use.last >= horizon) {
      return Error(ENOSPC);
    }
    lock.unlock();
    Drop(**oldest);
  }
}

absl::Status Store::Append(Shelf& shelf, const Part& part, std::span<const char> frames) {
  const uint64_t before = shelf.volume->drive_bytes();
  const absl::StatusOr<uint64_t> position = shelf.volume->Append(part, frames);
  if (!position.ok()) {
    Complain(position.status());
    if (IsOutOfRoom(position.status())) {
      ceiling_ = stats().used_bytes;
      return Error(ENOSPC);
    }
    if (&shelf == filling_) filling_ = nullptr;
    if (shelf.volume->records() == 0) Drop(shelf);
    return trouble_ = position.status();
  }
  ++records_;
  const std::scoped_lock lock(mutex_);
  stats_.used_bytes += shelf.volume->drive_bytes() - before;
  Enter(shelf, {.part = part, .position = *position});
  if (part.length != 0) shelf.use.last = Now();
  return absl::OkStatus();
}

void Store::Enter(Shelf& shelf, const Volume::Record& record) {
  const Part& part = record.part;
  shelf.frames_bytes += part.length;
  shelf.proofs.insert(ProofOf(part));
  if (part.length == 0 || FirstOverlapping(part) != index_.end()) return;
  index_[{part.blob, part.offset}] = {&shelf, record.position, part.length};
  shelf.keys.emplace_back(part.blob, part.offset);
}

void Store::Drop(const Shelf& shelf) {
  {
    const std::scoped_lock lock(mutex_);
    for (const Key& key : shelf.keys) index_.erase(key);
    stats_.used_bytes -= shelf.volume->drive_bytes();
  }
  records_ -= shelf.volume->records();
  Volume::Remove(*directory_, shelf.volume->id());
  if (filling_ == &shelf) filling_ = nullptr;
  shelves_.erase(std::ranges::find(shelves_, &shelf, &std::unique_ptr<Shelf>::get));
}

// --- The drive ---------------------------------------------------------------------------------

absl::Status Store::Attach() {
  ASSIGN_OR_RETURN(directory_, Directory::Open(options_.directory));
  Complain(directory_->Mark());
  std::set<uint64_t> ids;
  for (const std::string& name : directory_->List()) {
    if (const std::optional<uint64_t> id = Volume::IdOf(name)) ids.insert(*id);
  }
  std::vector<std::pair<Stamp, uint64_t>> by_use;
  for (const uint64_t id : ids) {
    const auto volume = Volume::Open(*directory_, options_.cluster, id);
    by_use.emplace_back(volume.ok() ? (*volume)->LastUse() : 0, id);
  }
  std::ranges::sort(by_use, std::greater());
  for (const auto& [last_use, id] : by_use) {
    const size_t before = shelves_.size();
    if (auto volume = Volume::Open(*directory_, options_.cluster, id); volume.ok()) {
      Adopt(*std::move(volume));
    }
    if (shelves_.size() == before) Volume::Remove(*directory_, id);
  }
  if (const size_t dropped = ids.size() - shelves_.size(); dropped != 0) {
    Complain(Error(EIO, absl::StrCat("volumes that were damaged, another cluster's or beyond its "
                                     "size have been dropped: ",
                                     dropped)));
  }
  return absl::OkStatus();
}

void Store::Adopt(std::shared_ptr<Volume> volume) {
  if (shelves_.size() == kMaxVolumes) return;
  const Stamp last_use = volume->LastUse();
  const auto records = volume->Recover(kMaxRecords - records_);
  const std::scoped_lock lock(mutex_);
  if (!records.ok() || stats_.used_bytes + volume->drive_bytes() > options_.capacity) return;
  stats_.used_bytes += volume->drive_bytes();
  records_ += volume->records();
  Shelf& shelf = *shelves_.emplace_back(std::make_unique<Shelf>(std::move(volume)));
  shelf.use.last = std::min(last_use, Now());
  for (const Volume::Record& record : *records) Enter(shelf, record);
  if (filling_ == nullptr && shelf.volume->frames_bytes() < volume_bytes_) filling_ = &shelf;
}

// Notices files that were removed under it, and gives a drive in trouble another try.
void Store::Tend() {
  next_tending_ = options_.clock->Now() + kTendingInterval;
  ceiling_ = options_.capacity;
  trouble_ = absl::OkStatus();
  const bool is_in_place = directory_ && directory_->IsInPlace();
  for (size_t i = shelves_.size(); i-- > 0;) {
    if (!is_in_place || shelves_[i]->volume->IsRemoved()) Drop(*shelves_[i]);
  }
  if (is_in_place) return Complain(directory_->Mark());
  directory_.reset();
  Complain(trouble_ = Attach());
}

Stamp Store::BeginWarming() {
  const std::scoped_lock writing(writing_);
  Tend();
  const std::scoped_lock lock(mutex_);
  return Now();
}

void Store::Complain(const absl::Status& trouble) {
  if (trouble.ok() || complaint_ == trouble.message()) return;
  complaint_ = trouble.message();
  Warn(absl::StrCat("the cache in ", Quote(options_.directory.native()), ": ", complaint_));
}

}  // namespace millrace::cache
