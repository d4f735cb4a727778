#include "stored/serve/request.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/error.h"
#include "common/limits.h"
#include "common/tier_object.h"
#include "proto/chunks.pb.h"

namespace millrace::stored {
namespace {

absl::Status Malformed(std::string_view why) {
  return Error(EINVAL, absl::StrCat("malformed request: ", why));
}

// Checks ranges or chunks, and returns how much of the caller's buffer they span.
template <typename Items>
absl::StatusOr<size_t> CheckLayout(const Items& items, size_t data_size) {
  if (items.empty() || std::cmp_greater(items.size(), kMaxRequestRanges)) {
    return Malformed(absl::StrCat("it must have 1 to ", kMaxRequestRanges, " ranges"));
  }
  uint64_t end = 0;
  for (const auto& item : items) {
    bool can_exist = item.blob() != 0;
    if constexpr (requires { item.chunk(); }) can_exist &= item.chunk() < kChunkNumbers;
    if (!can_exist) return Malformed("no such chunk can exist");
    if (item.length() == 0) return Malformed("a range is empty");
    end = RoundUp(end, kFrameSize) + item.length();
  }
  if (end > kMaxRequestBytes) return Malformed("it names too many bytes");
  if (end > data_size) return Malformed("its buffer is too small");
  return end;
}

absl::StatusOr<Operation> ParseRead(const proto::ReadChunks& read, size_t data_size) {
  RETURN_IF_ERROR(
      CheckLayout(read.ranges(), read.check_only() ? kMaxRequestBytes : data_size).status());
  ReadRequest request = {.check_only = read.check_only()};
  request.ranges.reserve(read.ranges_size());
  for (const proto::ChunkRange& range : read.ranges()) {
    if (range.offset() % kFrameSize != 0) return Malformed("a range starts inside a frame");
    request.ranges.push_back({.key = {.blob = BlobId(range.blob()), .chunk = range.chunk()},
                              .offset = range.offset(),
                              .length = range.length()});
    if (range.has_grant()) request.ranges.back().grant = Grant::FromProto(range.grant());
  }
  return request;
}

absl::StatusOr<Operation> ParseWrite(const proto::WriteChunks& write, size_t data_size) {
  WriteRequest request;
  ASSIGN_OR_RETURN(request.data_size, CheckLayout(write.chunks(), data_size));
  std::vector<ChunkKey> keys;
  for (const proto::NewChunk& chunk : write.chunks()) {
    if (chunk.generation() == 0) return Malformed("a chunk has no generation");
    if (chunk.blob_offset() % kFrameSize != 0 ||
        chunk.blob_offset() >= uint64_t{kChunkNumbers} * kMaxChunkSize) {
      return Malformed("a chunk starts inside a frame or ends beyond any blob");
    }
    if (chunk.pieces() > kMaxDataShards) return Malformed("a stripe has too many pieces");
    if (std::cmp_not_equal(chunk.checksums_size(), DivideRoundingUp(chunk.length(), kFrameSize))) {
      return Malformed("a chunk must have one checksum for each frame");
    }
    keys.push_back({.blob = BlobId(chunk.blob()), .chunk = chunk.chunk()});
    request.chunks.push_back(
        {.key = keys.back(),
         .record = {.generation = chunk.generation(),
                    .length = chunk.length(),
                    .blob_offset = chunk.blob_offset(),
                    .checksums = {chunk.checksums().begin(), chunk.checksums().end()},
                    .stripe = StripePlace::FromProto(chunk)}});
  }
  std::ranges::sort(keys);
  if (std::ranges::adjacent_find(keys) != keys.end()) return Malformed("it names a chunk twice");
  return request;
}

absl::StatusOr<Operation> ParseReadTier(const proto::ChunkRequest& request, size_t data_size) {
  const proto::ReadTier& read = request.read_tier();
  ASSIGN_OR_RETURN(const size_t size,
                   CheckLayout(read.ranges(), read.check_only() ? kMaxRequestBytes : data_size));
  if (std::cmp_greater(read.ranges_size(), tier_object::kMaxReadRanges)) {
    return Malformed("it has too many ranges of offloaded blobs");
  }
  for (const proto::ReadTier::Range& range : read.ranges()) {
    const uint64_t end = uint64_t{range.offset()} + range.length();
    if (range.offset() % kFrameSize != 0 || end > range.blob_size() ||
        (end % kFrameSize != 0 && end != range.blob_size())) {
      return Malformed("a range is not whole frames of its blob");
    }
  }
  return TierRequest{.wire = std::make_shared<proto::ChunkRequest>(request),
                     .data_size = read.check_only() ? 0 : size};
}

absl::StatusOr<Operation> ParseOperation(const proto::ChunkRequest& request, size_t data_size) {
  if (request.has_read()) return ParseRead(request.read(), data_size);
  if (request.has_write()) return ParseWrite(request.write(), data_size);
  if (request.has_read_tier()) return ParseReadTier(request, data_size);
  if (request.has_search_tier()) return TierRequest{std::make_shared<proto::ChunkRequest>(request)};
  if (request.has_ping()) return PingRequest{};
  if (request.has_list())
    return ListRequest{
        {.blob = BlobId(request.list().blob()), .chunk = request.list().first_chunk()}};
  return Malformed("it has no operation that this target knows");
}

}  // namespace

absl::StatusOr<Request> ParseRequest(std::string_view bytes, size_t data_size,
                                     const Identity& self) {
  proto::ChunkRequest request;
  if (!request.ParseFromString(bytes)) return Malformed("it cannot be parsed");
  if (request.protocol() < kMinProtocol || request.protocol() > kMaxProtocol) {
    return Error(EPROTONOSUPPORT,
                 absl::StrCat("this target speaks protocols ", kMinProtocol, " to ", kMaxProtocol,
                              ", not ", request.protocol(), ": upgrade the older side"));
  }
  if (request.cluster() != self.cluster) {
    return Error(ENXIO, "this target belongs to another cluster");
  }
  if (request.target() != self.target.value()) {
    return Error(ENXIO, absl::StrCat("this is target ", self.target.value(), ", not target ",
                                     request.target()));
  }
  if (self.gate != nullptr) RETURN_IF_ERROR(self.gate->Admit(request));
  ASSIGN_OR_RETURN(Operation operation, ParseOperation(request, data_size));
  return Request{.operation = std::move(operation),
                 .is_for_client = !request.background() && !request.has_ping()};
}

std::string EncodeReply(const absl::Status& status) {
  proto::ChunkReply reply;
  if (!status.ok()) ToProto(status, reply.mutable_error());
  return reply.SerializeAsString();
}

std::string EncodeListReply(std::span<const uint32_t> chunks, uint32_t generation) {
  proto::ChunkReply reply;
  reply.mutable_chunks()->Assign(chunks.begin(), chunks.end());
  reply.set_generation(generation);
  return reply.SerializeAsString();
}

std::string EncodeReadReply(std::span<const int> range_errors,
                            std::span<const uint32_t> checksums) {
  proto::ChunkReply reply;
  reply.mutable_range_errors()->Assign(range_errors.begin(), range_errors.end());
  reply.mutable_checksums()->Assign(checksums.begin(), checksums.end());
  return reply.SerializeAsString();
}

}  // namespace millrace::stored
