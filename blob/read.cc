#include "blob/read.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/checksum.h"
#include "common/error.h"
#include "common/limits.h"
#include "common/tier_object.h"
#include "common/warning.h"
#include "proto/chunks.pb.h"

namespace millrace::blob {
namespace {

// Keeps the failure that leaves the most hope.
void NoteFailure(absl::Status& kept, absl::Status failure) {
  const auto hope = [](const absl::Status& status) {
    const int code = ErrnoOf(status);
    if (code == EIO) return 0;
    if (code == ENOENT) return 1;
    return code == EHOSTUNREACH ? 2 : 3;  // The client's own trouble outweighs any target's.
  };
  if (kept.ok() || hope(failure) > hope(kept)) kept = std::move(failure);
}

}  // namespace

std::shared_ptr<Read> Read::Start(Targets& targets, std::span<const Range> ranges, int attempt) {
  auto read = std::make_shared<Read>(targets, attempt);
  read->Cut(ranges);
  read->DispatchAll();
  return read;
}

std::shared_ptr<Read> Read::StartChunks(Targets& targets, const std::shared_ptr<const Blob>& blob,
                                        std::span<const uint32_t> chunks, int attempt) {
  auto read = std::make_shared<Read>(targets, attempt);
  for (const uint32_t chunk : chunks) {
    const uint32_t length = blob->stripes().LengthOf(chunk);
    read->first_share_.push_back(read->shares_.size());
    read->shares_.push_back({.piece = read->pieces_.size(), .take = length});
    read->pieces_.push_back({.blob = blob, .chunk = chunk, .length = length});
  }
  read->first_share_.push_back(read->shares_.size());
  read->DispatchAll();
  return read;
}

void Read::DispatchAll() {
  Pieces all;
  all.reserve(pieces_.size());
  for (Piece& piece : pieces_) all.push_back(&piece);
  unfinished_ = all.size();
  Dispatch({.ask = std::move(all)});
}

void Read::Cut(std::span<const Range> ranges) {
  struct Part {
    std::tuple<BlobId, uint32_t, uint32_t> chunk;  // With the blob's generation.
    ChunkPart frames;
    const Range* range;
    size_t share;
  };
  std::vector<Part> parts;
  parts.reserve(ranges.size());
  for (const Range& range : ranges) {
    first_share_.push_back(parts.size());
    for (const ChunkPart& part : range.blob->Split(range.offset, range.length)) {
      parts.push_back(
          {{range.blob->id, range.blob->generation, part.chunk}, part, &range, parts.size()});
    }
  }
  first_share_.push_back(parts.size());
  shares_.resize(parts.size());
  pieces_.reserve(parts.size());

  std::ranges::sort(parts, {},
                    [](const Part& part) { return std::tie(part.chunk, part.frames.offset); });
  for (size_t i = 0; i < parts.size(); ++i) {
    const ChunkPart& frames = parts[i].frames;
    const Range& range = *parts[i].range;
    const auto joins = [&](const Piece& last) {
      const uint32_t end = last.offset + last.length;
      return parts[i].chunk == parts[i - 1].chunk &&
             frames.offset + (range.grant == last.grant ? 0 : frames.length) <= end;
    };
    if (i == 0 || !joins(pieces_.back())) {
      pieces_.push_back({.blob = range.blob,
                         .chunk = frames.chunk,
                         .offset = frames.offset,
                         .grant = range.grant});
    }
    Piece& piece = pieces_.back();
    const uint32_t start = frames.offset - piece.offset;
    piece.length = std::max(piece.length, start + frames.length);
    shares_[parts[i].share] = {
        .piece = pieces_.size() - 1, .skip = start + frames.skip, .take = frames.take};
  }
}

absl::Status Read::Await(Patience& patience) {
  std::unique_lock lock(mutex_);
  return patience.Await(finished_, lock, [&] { return unfinished_ == 0; }, "the targets");
}

bool Read::AwaitFor(absl::Duration limit) {
  std::unique_lock lock(mutex_);
  return finished_.wait_for(lock, absl::ToChronoNanoseconds(limit),
                            [&] { return unfinished_ == 0; });
}

size_t Read::Hedge() {
  Pieces slow;
  {
    const std::scoped_lock lock(mutex_);
    for (Piece& piece : pieces_) {
      if (piece.finished || piece.pending != 1 || piece.blob->copies == 1 || piece.blob->tier)
        continue;
      const std::span<const TargetId> copies = piece.blob->TargetsOf(piece.chunk);
      const int copy = targets_.Choose(copies, piece.tried);
      if (copy >= 0 && targets_.IsFarAhead(copies[copy], piece.last_asked)) slow.push_back(&piece);
    }
  }
  Dispatch({.ask = slow});
  return slow.size();
}

absl::Status Read::Collect(size_t range, std::vector<std::span<const char>>& bytes) const {
  for (size_t i = first_share_[range]; i < first_share_[range + 1]; ++i) {
    const Share& share = shares_[i];
    const Piece& piece = pieces_[share.piece];
    if (piece.bytes.buffer == nullptr) return piece.failure;
    bytes.emplace_back(piece.bytes.bytes().subspan(share.skip, share.take));
  }
  return absl::OkStatus();
}

absl::StatusOr<fabric::Slice> Read::SliceOf(size_t range) const {
  const Share& share = shares_[first_share_[range]];
  const Piece& piece = pieces_[share.piece];
  if (piece.bytes.buffer == nullptr) return piece.failure;
  return fabric::Slice{piece.bytes.buffer, piece.bytes.offset + share.skip, share.take};
}

TargetId Read::Route(Piece& piece, const Targets::Planned& planned, Next& next) {
  if (piece.finished) return {};
  if (piece.blob->tier) return RouteToTier(piece, planned, next);
  const std::span<const TargetId> copies = piece.blob->TargetsOf(piece.chunk);
  const int copy = targets_.Choose(copies, piece.tried, planned);
  if (copy < 0) {
    if (piece.pending == 0) Conclude(piece, next);
    return {};
  }
  // A shard whose target is in trouble is asked for only if the others do not suffice.
  if (piece.blob->data_shards != 0 && piece.serves == nullptr && piece.shards_tried == 0 &&
      !targets_.IsHealthy(copies[copy])) {
    Conclude(piece, next);
    return {};
  }
  piece.tried |= 1U << copy;
  ++piece.pending;
  piece.last_asked = copies[copy];
  return copies[copy];
}

void Read::Dispatch(Next next) {
  struct Request {
    Pieces pieces;
    size_t size = 0;
  };
  absl::flat_hash_map<std::pair<TargetId, bool>, Request> requests;  // And whether of a tier.
  Targets::Planned planned;
  for (size_t i = 0; i < next.ask.size(); ++i) {  // It grows meanwhile.
    Piece* const piece = next.ask[i];
    std::unique_lock lock(mutex_);
    const TargetId target = Route(*piece, planned, next);
    lock.unlock();
    if (!target) continue;

    const bool is_offloaded = piece->blob->tier.has_value();
    Request& request = requests[{target, is_offloaded}];
    const size_t most_ranges = is_offloaded ? tier_object::kMaxReadRanges : kMaxRequestRanges;
    const size_t size = RoundUp(piece->length, kFrameSize);
    if (request.pieces.size() == most_ranges || request.size + size > kMaxRequestBytes) {
      Send(target, std::exchange(request.pieces, {}), std::exchange(request.size, 0));
    }
    request.pieces.push_back(piece);
    planned[target] = request.size += size;
  }
  for (auto& [to, request] : requests) Send(to.first, std::move(request.pieces), request.size);
  for (Piece* piece : next.rebuild) Rebuild(*piece);
}

void Read::Send(TargetId target, Pieces pieces, size_t size) {
  absl::StatusOr<std::shared_ptr<fabric::Buffer>> buffer = targets_.Allocate(size);
  if (!buffer.ok()) return Settle(pieces, [&](size_t) { return buffer.status(); });
  proto::ChunkRequest request;
  for (const Piece* piece : pieces) {
    if (piece->blob->tier) {
      AskTierFor(*piece, request);
      continue;
    }
    proto::ChunkRange* range = request.mutable_read()->add_ranges();
    range->set_blob(piece->blob->id.value());
    range->set_chunk(piece->chunk);
    range->set_offset(piece->offset);
    range->set_length(piece->length);
    if (piece->grant) piece->grant.ToProto(range->mutable_grant());
  }
  const fabric::Slice data{.buffer = *std::move(buffer), .length = size};
  targets_.Call(target, request, data, attempt_,
                [self = shared_from_this(), target, data, pieces = std::move(pieces)](
                    const absl::Status& status, const proto::ChunkReply& reply) {
                  if (status.ok()) return self->Receive(target, pieces, data, reply);
                  self->Settle(pieces, [&](size_t) { return status; });
                });
}

void Read::Receive(TargetId target, const Pieces& pieces, const fabric::Slice& data,
                   const proto::ChunkReply& reply) {
  std::vector<absl::StatusOr<fabric::Slice>> answers;
  answers.reserve(pieces.size());
  std::span<const uint32_t> checksums = reply.checksums();
  size_t at = 0;
  for (int i = 0; i < std::ssize(pieces); ++i) {
    const Piece& piece = *pieces[i];
    fabric::Slice slice{.buffer = data.buffer, .offset = at, .length = piece.length};
    const size_t frames = DivideRoundingUp(piece.length, kFrameSize);
    int code = i < reply.range_errors_size() ? reply.range_errors(i) : EPROTO;
    if (code == 0 && checksums.size() < frames) code = EPROTO;
    if (code == 0) {
      const uint64_t offset = piece.blob->stripes().OffsetOf(piece.chunk) + piece.offset;
      if (!FramesMatch(piece.blob->id, offset, slice.bytes(), checksums.first(frames)))
        code = EBADMSG;
      checksums = checksums.subspan(frames);
    }
    if (code == 0) {
      answers.emplace_back(std::move(slice));
    } else if (piece.blob->tier) {
      answers.emplace_back(TierFailure(piece, target, code, reply));
    } else {
      answers.emplace_back(ReportBadCopy(piece, target, code));
    }
    at += frames * kFrameSize;
  }
  Settle(pieces, [&](size_t i) { return std::move(answers[i]); });
}

absl::Status Read::ReportBadCopy(const Piece& piece, TargetId target, int code) {
  const std::string copy = absl::StrCat("chunk ", piece.chunk, " of blob ", piece.blob->id.value(),
                                        " on ", targets_.Label(target));
  targets_.ReportBadChunk(piece.blob->id, piece.chunk, target, piece.grant);
  if (code == ENOENT) return Error(ENOENT, copy + " is missing");
  const std::string damage = code == EBADMSG
                                 ? copy + " does not match its checksum"
                                 : absl::StrCat(copy, " cannot be read: ", Error(code).message());
  Warn(damage);
  return Error(EIO, damage);
}

void Read::Settle(const Pieces& pieces,
                  absl::FunctionRef<absl::StatusOr<fabric::Slice>(size_t)> answer) {
  Next next;
  {
    const std::scoped_lock lock(mutex_);
    for (size_t i = 0; i < pieces.size(); ++i) {
      Piece& piece = *pieces[i];
      if (piece.finished) continue;
      --piece.pending;
      if (absl::StatusOr<fabric::Slice> bytes = answer(i); bytes.ok()) {
        piece.bytes = *std::move(bytes);
        Conclude(piece, next);
      } else {
        NoteFailure(piece.failure, bytes.status());
        next.ask.push_back(&piece);
      }
    }
  }
  Dispatch(std::move(next));
}

void Read::Conclude(Piece& piece, Next& next) {
  const bool arrived = piece.bytes.buffer != nullptr;
  if (piece.serves == nullptr && (arrived || piece.blob->data_shards == 0)) return Finish(piece);

  Piece& wanted = piece.serves != nullptr ? *piece.serves : piece;
  if (piece.serves != nullptr) {
    piece.finished = true;
    if (std::ranges::count(wanted.shards, &piece) == 0) return;  // It has been given up on.
    if (!arrived) {
      std::erase(wanted.shards, &piece);
      NoteFailure(wanted.failure, piece.failure);
    }
  }
  if (AskOtherShards(wanted, next.ask)) {
    if (std::ranges::all_of(wanted.shards, &Piece::finished)) next.rebuild.push_back(&wanted);
    return;
  }
  wanted.shards.clear();
  if (wanted.tried != 0) return Finish(wanted);
  next.ask.push_back(&wanted);  // It was passed over, and is the last hope.
}

void Read::Finish(Piece& piece) {
  piece.finished = true;
  if (--unfinished_ == 0) finished_.notify_all();
}

}  // namespace millrace::blob
