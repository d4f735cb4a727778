#include "stored/serve/offloaded.h"

#include <algorithm>
#include <span>
#include <utility>
#include <vector>

#include "common/error.h"
#include "common/limits.h"
#include "proto/chunks.pb.h"
#include "stored/tier/tiers.h"

namespace millrace::stored {
namespace {

// Only the ranges that were read travel. The rest of the buffer holds whatever it held before.
std::vector<fabric::Exchange::Transfer> TransfersOf(const proto::ReadTier& read,
                                                    const proto::ChunkReply& reply,
                                                    const std::shared_ptr<fabric::Buffer>& buffer) {
  std::vector<fabric::Exchange::Transfer> transfers;
  size_t offset = 0;
  for (int i = 0; buffer != nullptr && i < read.ranges_size(); ++i) {
    const size_t length = read.ranges(i).length();
    if (reply.range_errors(i) == 0) {
      transfers.push_back({.local = {buffer, offset, length}, .remote_offset = offset});
    }
    offset += RoundUp(length, kFrameSize);
  }
  return transfers;
}

}  // namespace

void ServeOffloaded(const Service& service, fabric::Worker& worker, TierRequest request,
                    std::unique_ptr<fabric::Exchange> exchange) {
  if (service.tiers == nullptr) return exchange->Reply(EncodeReply(Error(ENOTSUP)));
  std::shared_ptr<fabric::Buffer> buffer;
  std::span<char> into;
  if (request.data_size != 0) {
    auto allocated = service.allocate(request.data_size);
    if (!allocated.ok()) return exchange->Reply(EncodeReply(allocated.status()));
    buffer = *std::move(allocated);
    into = {buffer->data(), request.data_size};
  }
  auto answer = [&worker, &traffic = service.observations.traffic(),
                 start = monitoring::NowMicros(), wire = request.wire, buffer = std::move(buffer),
                 exchange = std::move(exchange)](const proto::ChunkReply& reply) mutable {
    auto transfers = TransfersOf(wire->read_tier(), reply, buffer);
    for (const auto& transfer : transfers) traffic.read_bytes.Add(transfer.local.length);
    const auto is_error = [](int code) { return code != 0; };
    traffic.tier_reads.RecordSince(
        start, reply.has_error() || std::ranges::any_of(reply.range_errors(), is_error));
    worker.Post([exchange = std::move(exchange), bytes = reply.SerializeAsString(),
                 transfers = std::move(transfers)]() mutable {
      exchange->Reply(std::move(bytes), std::move(transfers));
    });
  };
  service.tiers->gateway.Serve(std::move(request.wire), into, std::move(answer));
}

}  // namespace millrace::stored
