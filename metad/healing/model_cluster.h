// For tests only: a metad with targets that are plain maps, and that take each step on request.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/time/time.h"
#include "metad/targets/redundancy.h"
#include "metad/testing/test_client.h"
#include "metad/testing/test_metad.h"

namespace millrace::metad {

class ModelCluster : public testing::Test {
 protected:
  static constexpr uint64_t kChunk = 65536;
  static constexpr std::string_view kTwoCopies = "copies: 2 chunk_size: 65536";

  struct Drive {
    std::map<std::pair<uint64_t, uint32_t>, uint32_t> chunks;  // From blob and chunk to generation.
    bool up = true;
    std::string host;
    proto::HeartbeatReply told;
    proto::Heartbeat news;
  };

  ModelCluster();

  uint32_t AddTarget(std::string_view host = {});
  void Destroy(uint32_t target);  // And tells metad.

  // Makes a file of one blob, named after the blob's id, which it gives.
  uint64_t Write(uint64_t size, std::string_view layout = kTwoCopies);
  void Store(const proto::BlobRecord& blob);
  void Release(uint64_t blob);
  void Apply(uint64_t blob, std::string_view layout);
  proto::BlobRecord RecordOf(uint64_t blob);
  std::vector<proto::BlobRecord> Records();
  bool CanRead(const proto::BlobRecord& blob);
  proto::AdminReply Administer(std::string_view request);
  int Change(uint32_t target, std::string_view action);

  // The steps.
  void Plan();
  void Beat(uint32_t target);
  void Copy(uint32_t worker, const proto::MoveOrder& order, size_t most_chunks = SIZE_MAX);
  void Delete(uint32_t target, const proto::DeleteOrder& order);
  void Sweep(uint32_t target);
  void Work(uint32_t target);  // Does all that it was last told.
  // Plans and beats until a target has been given a move, and gives that.
  std::pair<uint32_t, proto::MoveOrder> AwaitMove();
  void Turn();
  void Settle();
  void Pass(absl::Duration time);
  void Restart(size_t lost_batches);

  // Every chunk that a record names is there, unless its target has been destroyed.
  void ExpectNothingMissing();
  // And once all has settled, no other is, and no blob is degraded.
  void ExpectWhole();

  TestMetad metad_;
  TestClient client_{metad_};
  std::map<uint32_t, Drive> drives_;
  TargetSet destroyed_;

 private:
  std::map<uint64_t, uint64_t> files_;
};

}  // namespace millrace::metad
