#include "client/datasets/gather.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <deque>

#include "client/datasets/buffer.h"
#include "common/clock.h"
#include "common/error.h"
#include "common/limits.h"
#include "common/permission.h"

namespace millrace::client {
namespace {

constexpr uint64_t kLargestGathered = kMaxBlobSize;
constexpr uint64_t kItemOverhead = 512;
constexpr size_t kGroupsInFlight = 4;
constexpr int kMaxRaces = 100;

constexpr absl::Duration kSlow = absl::Milliseconds(100);
constexpr absl::Duration kHedgeInterval = absl::Milliseconds(20);
constexpr absl::Duration kHedgeFor = absl::Seconds(1);

uint64_t LengthOf(const Wanted& wanted) {
  const uint64_t size = wanted.node->attr.size();
  const uint64_t available = size - std::min(size, wanted.offset);
  return std::min(wanted.length.value_or(available), available);
}

bool CanGather(const FileSystem& files, const Context& context, const Node& node,
               const FileRange& range) {
  // An open file may have buffered writes.
  return S_ISREG(node.attr.mode()) && MayAccess(node.attr, context.who, R_OK) &&
         range.length <= kLargestGathered && node.map != nullptr &&
         node.map->Covers(range.offset) && range.end() <= node.map->end && !files.IsOpen(node.id());
}

absl::StatusOr<Buffer> ReadAlone(FileSystem& files, Context& context, Wanted wanted) {
  if (S_ISDIR(wanted.node->attr.mode())) return Error(EISDIR);
  if (!S_ISREG(wanted.node->attr.mode())) return Error(ENXIO, "it is not a regular file");
  ASSIGN_OR_RETURN(const auto handle, files.Open(context, wanted.node->id(), O_RDONLY));
  wanted.node = handle->LastKnown();
  return NewBuffer(LengthOf(wanted), [&](std::span<char> memory) {
    return handle->ReadInto(context, wanted.offset, memory);
  });
}

}  // namespace

absl::StatusOr<Group> Group::Launch(FileSystem& files, const Finder& find, Context& context,
                                    uint64_t first, uint64_t end, uint64_t max_bytes) {
  Group group(files, first);
  std::vector<FileRange> ranges;
  while (group.end() < end && group.memory_ < max_bytes) {
    context.patience.NoteProgress();
    const absl::StatusOr<Wanted> wanted = find(context, group.end(), /*again=*/false);
    if (Patience::RanOut(wanted.status())) return wanted.status();
    group.memory_ += kItemOverhead;
    group.ranges_.push_back(kAlone);
    if (!wanted.ok()) continue;
    FileRange range{
        .map = wanted->node->map, .offset = wanted->offset, .length = LengthOf(*wanted)};
    if (!CanGather(files, context, *wanted->node, range)) continue;
    group.memory_ += RoundUp(range.length, kFrameSize) + range.EncodedBytes();
    group.ranges_.back() = ranges.size();
    ranges.push_back(std::move(range));
  }
  group.launched_ = Clock::Real().Now();
  group.read_.emplace(files.data_path().targets, std::move(ranges), 0, files.data_path().cache);
  return group;
}

uint64_t Group::GoodBytes(const FileSystem& files) {
  return std::clamp<uint64_t>(files.data_path().targets.count(), 4, 32) * kMiB;
}

absl::Status Group::Await(Patience& patience) {
  patience.NoteProgress();
  if (arrived_) return absl::OkStatus();
  // A target that stays silent for longer than this times out, which moves its reads on anyway.
  const absl::Time start = Clock::Real().Now();
  for (absl::Time now = start; now < start + kHedgeFor; now = Clock::Real().Now()) {
    if (now > launched_ + kSlow) hedged_reads_ += read_->Hedge();
    if (read_->AwaitFor(kHedgeInterval)) break;
  }
  RETURN_IF_ERROR(read_->Await(patience));
  arrived_ = true;
  return absl::OkStatus();
}

absl::StatusOr<Buffer> Group::Take(const Finder& find, Context& context, uint64_t item) {
  RETURN_IF_ERROR(Await(context.patience));
  files_->data_path().job.NoteOperation();
  if (const uint32_t index = ranges_[item - first_]; index != kAlone) {
    const FileRange& range = read_->range(index);
    if (Bytes bytes; read_->Collect(index, range.offset, range.end(), bytes).ok()) {
      files_->data_path().job.NoteRead(bytes.size);
      // A fork would not make a copy of what is shared with a relay.
      return files_->shares_memory() ? Copy(bytes) : Share(std::move(bytes));
    }
  }
  for (int attempt = 1;; ++attempt) {
    ASSIGN_OR_RETURN(const Wanted wanted, find(context, item, /*again=*/true));
    absl::StatusOr<Buffer> buffer = ReadAlone(*files_, context, wanted);
    const bool was_replaced = ErrnoOf(buffer.status()) == ESTALE && IsLive(wanted.node->id());
    if (!was_replaced || attempt == kMaxRaces) return buffer;
  }
}

absl::Status ReadAll(FileSystem& files, const Finder& find, Context& context, uint64_t count,
                     absl::FunctionRef<absl::Status(uint64_t item, absl::StatusOr<Buffer>)> take) {
  std::deque<Group> groups;
  absl::Status given_up;  // Once one item has waited in vain, the others do not each wait again.
  for (uint64_t item = 0, launched = 0; item < count; ++item) {
    if (!groups.empty() && groups.front().end() == item) groups.pop_front();
    while (given_up.ok() && launched < count && groups.size() < kGroupsInFlight) {
      if (launched != 0) given_up = context.patience.CheckInterrupt();
      if (!given_up.ok()) break;
      absl::StatusOr<Group> group =
          Group::Launch(files, find, context, launched, count, Group::GoodBytes(files));
      given_up = group.status();
      if (group.ok()) launched = groups.emplace_back(*std::move(group)).end();
    }
    absl::StatusOr<Buffer> buffer =
        given_up.ok() ? groups.front().Take(find, context, item) : given_up;
    if (Patience::RanOut(buffer.status())) given_up = buffer.status();
    RETURN_IF_ERROR(take(item, std::move(buffer)));
  }
  return absl::OkStatus();
}

}  // namespace millrace::client
