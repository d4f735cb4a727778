// For tests only: a metad with one file, and short ways to speak for its targets.
#pragma once

#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "metad/testing/test_client.h"

namespace millrace::metad {

using Orders = std::vector<std::pair<uint64_t, uint32_t>>;  // Blob, and the first chunk that goes.

inline constexpr uint64_t kChunk = 65536;

Orders Summarize(const auto& orders) {
  Orders summary;
  for (const proto::DeleteOrder& order : orders) {
    uint32_t chunk = order.first_chunk();
    while (chunk < 1000 && Covers(order.keep(), chunk)) ++chunk;
    summary.emplace_back(order.blob(), chunk);
  }
  return summary;
}

class TargetsTest : public testing::Test {
 protected:
  int TryAllocate(uint32_t copies, std::string_view more = "") {
    return client_.Try("allocate { layout { copies: $0 chunk_size: 65536 } $1 }", copies, more);
  }
  Orders TakeOrders(uint32_t target) { return Summarize(metad_.TakeOrders(target)); }
  static proto::Sweep SweepOf(uint32_t target, uint64_t blob, uint32_t last_chunk) {
    return Parse<proto::Sweep>(
        "cluster: '$0' target: $1 holdings { blob: $2 generation: 1 last_chunk: $3 }",
        TestMetad::kCluster, target, blob, last_chunk);
  }
  Orders Sweep(uint32_t target, uint64_t blob, uint32_t last_chunk = 0) {
    const proto::SweepReply reply = metad_.Send(SweepOf(target, blob, last_chunk));
    EXPECT_FALSE(reply.has_error());
    return Summarize(reply.orphans());
  }
  void Report(uint32_t target, std::string_view changes) {
    proto::Heartbeat heartbeat = TestMetad::HeartbeatOf(target);
    heartbeat.MergeFrom(Parse<proto::Heartbeat>(changes));
    reply_ = metad_.Send(heartbeat);
  }
  void Empty(uint64_t file) { client_.Do("set_attr { inode: $0 size: 0 }", file); }

  TestMetad metad_;
  TestClient client_{metad_};
  const uint64_t file_ = client_.MakeFile(1, "f");
  proto::HeartbeatReply reply_;
};

}  // namespace millrace::metad
