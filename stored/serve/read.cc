#include "stored/serve/read.h"

#include <algorithm>
#include <optional>
#include <span>
#include <vector>

#include "common/checksum.h"
#include "common/error.h"

namespace millrace::stored {
namespace {

// To compute a piece takes the same range of the other chunks of its stripe.
bool IsGranted(const ReadRequest::Range& range, const ChunkRecord& chunk) {
  const StripePlace& stripe = chunk.stripe;
  if (stripe.pieces == 0) return range.grant.Covers(chunk.blob_offset + range.offset, range.length);
  for (uint64_t piece = 0; piece < std::min(stripe.pieces, kMaxDataShards); ++piece) {
    const uint64_t offset = stripe.offset + (piece * stripe.piece_size) + range.offset;
    if (range.grant.Covers(offset, range.length)) return true;
  }
  return false;
}

// Its reads keep it alive.
class Read : public std::enable_shared_from_this<Read> {
 public:
  Read(const Service& service, IoQueue& queue, std::unique_ptr<fabric::Exchange> exchange)
      : service_(service),
        queue_(queue),
        exchange_(std::move(exchange)),
        pin_(service.store.readers()) {}
  Read(const Read&) = delete;
  Read& operator=(const Read&) = delete;
  ~Read() { traffic_.reads.RecordSince(start_micros_, failed_); }

  void Start(const ReadRequest& request) {
    check_only_ = request.check_only;
    parts_.reserve(request.ranges.size());
    size_t remote_offset = 0;
    for (const ReadRequest::Range& range : request.ranges) {
      Part& part = parts_.emplace_back(range, remote_offset);
      remote_offset += RoundUp(range.length, kFrameSize);
      part.error = Locate(part);
      if (part.error == EACCES) {
        traffic_.refused.Add();
        exchange_->Reply(EncodeReply(Error(EACCES, "a range reaches beyond its grant")));
        return;
      }
    }
    if (const absl::Status status = AssignMemory(); !status.ok()) {
      failed_ = true;
      exchange_->Reply(EncodeReply(status));
      return;
    }
    std::ranges::sort(misses_, {}, &Part::location);
    for (std::span<Part*> rest = misses_; !rest.empty();) rest = rest.subspan(ReadSome(rest));
    if (reads_ == 0) Reply();
  }

 private:
  struct Part {
    ReadRequest::Range range;
    size_t remote_offset = 0;
    int error = 0;
    Location location;
    uint64_t blob_offset = 0;
    std::vector<uint32_t> checksums;
    fabric::Slice slice;  // Of whole blocks.
    bool for_cache = false;
  };

  // Returns the range's errno.
  int Locate(Part& part) {
    const ReadRequest::Range& range = part.range;
    if (range.key != found_key_) {
      found_key_ = range.key;
      found_ = service_.store.index().Find(range.key);
    }
    if (!found_.ok()) return ErrnoOf(found_.status()) == ENOENT ? ENOENT : EIO;
    if (range.grant.end != Grant::Whole().end && !IsGranted(range, *found_)) return EACCES;
    const uint64_t end = uint64_t{range.offset} + range.length;
    if (end > found_->length || (end % kFrameSize != 0 && end != found_->length)) return ERANGE;

    part.location = {.container = found_->container,
                     .offset = found_->offset + range.offset,
                     .size = RoundUp(range.length, kBlockSize)};
    part.blob_offset = found_->blob_offset + range.offset;
    const auto checksums = std::span(found_->checksums)
                               .subspan(range.offset / kFrameSize, part.location.size / kFrameSize);
    part.checksums.assign(checksums.begin(), checksums.end());
    return 0;
  }

  // What the cache neither has nor wants lies in order in one buffer, and so is sent in one piece.
  absl::Status AssignMemory() {
    size_t shared_size = 0;
    for (Part& part : parts_) {
      if (part.error != 0) continue;
      CachePart::Lookup lookup;
      if (!check_only_) lookup = service_.cache.PartFor(part.range.key).Find(part.location);
      part.slice = std::move(lookup.slice);
      (part.slice.buffer ? traffic_.cache_hits : traffic_.cache_misses).Add();
      if (part.slice.buffer) continue;
      misses_.push_back(&part);
      part.slice.length = part.location.size;
      part.for_cache = lookup.wanted;
      if (part.for_cache) {
        ASSIGN_OR_RETURN(part.slice.buffer, service_.allocate(part.location.size));
      } else {
        part.slice.offset = std::exchange(shared_size, shared_size + part.location.size);
      }
    }
    if (shared_size == 0) return absl::OkStatus();
    ASSIGN_OR_RETURN(const auto shared, service_.allocate(shared_size));
    for (Part* part : misses_) {
      if (!part->for_cache) part->slice.buffer = shared;
    }
    return absl::OkStatus();
  }

  // Reads as many of `parts` as one operation can, and returns their number.
  size_t ReadSome(std::span<Part*> parts) {
    Io io;
    size_t count = 0;
    while (count < parts.size() &&
           io.Absorb(parts[count]->location, parts[count]->slice.bytes().data())) {
      ++count;
    }
    io.done = [self = shared_from_this(), parts = parts.first(count)](const absl::Status& status) {
      self->OnRead(parts, status);
    };
    ++reads_;
    traffic_.drive_reads.Begin();
    queue_.Add(std::move(io));
    return count;
  }

  void OnRead(std::span<Part*> parts, const absl::Status& status) {
    traffic_.drive_reads.End();
    if (status.ok()) {
      for (Part* part : parts) Verify(*part);
    } else if (parts.size() > 1) {
      // One bad block must not fail its neighbours.
      for (size_t i = 0; i < parts.size(); ++i) ReadSome(parts.subspan(i, 1));
    } else {
      parts.front()->error = EIO;
      service_.observations.NoteDriveError();
      service_.complaints.Raise(Topic::kRead, std::string(status.message()));
    }
    if (--reads_ == 0) Reply();
  }

  // What is sent straight from the drive is left for the caller to verify.
  void Verify(Part& part) const {
    if (!part.for_cache && !check_only_) return;
    const bool matches = FramesMatch(part.range.key.blob, part.blob_offset,
                                     part.slice.bytes().first(part.range.length), part.checksums);
    if (matches && part.for_cache) {
      service_.cache.PartFor(part.range.key).Insert(part.location, part.slice.buffer);
    }
    if (!matches && check_only_) part.error = EBADMSG;
  }

  void Reply() {
    std::vector<int> errors;
    std::vector<uint32_t> checksums;
    std::vector<fabric::Exchange::Transfer> transfers;
    errors.reserve(parts_.size());
    for (Part& part : parts_) {
      errors.push_back(part.error);
      failed_ |= monitoring::IsFault(part.error);
      if (part.error != 0 || check_only_) continue;
      traffic_.read_bytes.Add(part.range.length);
      checksums.insert(checksums.end(), part.checksums.begin(), part.checksums.end());
      // The zeros after a short frame travel too, so that ranges join up. The caller's buffer
      // need not have room for those of the last.
      if (&part == &parts_.back()) part.slice.length = part.range.length;
      if (!transfers.empty() && Continues(transfers.back(), part)) {
        transfers.back().local.length += part.slice.length;
      } else {
        transfers.push_back({.local = std::move(part.slice), .remote_offset = part.remote_offset});
      }
    }
    exchange_->Reply(EncodeReadReply(errors, checksums), std::move(transfers));
  }

  static bool Continues(const fabric::Exchange::Transfer& transfer, const Part& part) {
    const fabric::Slice& local = transfer.local;
    return local.buffer == part.slice.buffer && local.offset + local.length == part.slice.offset &&
           transfer.remote_offset + local.length == part.remote_offset;
  }

  const Service& service_;
  IoQueue& queue_;
  const std::unique_ptr<fabric::Exchange> exchange_;
  const Readers::Pin pin_;

  Traffic& traffic_ = service_.observations.traffic();
  const uint64_t start_micros_ = monitoring::NowMicros();
  bool failed_ = false;

  bool check_only_ = false;
  std::vector<Part> parts_;    // In the order of the request.
  std::vector<Part*> misses_;  // Those that come from the drive.
  size_t reads_ = 0;           // Under way.

  std::optional<ChunkKey> found_key_;  // The last look-up, since ranges often share a chunk.
  absl::StatusOr<ChunkRecord> found_;
};

}  // namespace

void ServeRead(const Service& service, IoQueue& queue, const ReadRequest& request,
               std::unique_ptr<fabric::Exchange> exchange) {
  std::make_shared<Read>(service, queue, std::move(exchange))->Start(request);
}

}  // namespace millrace::stored
