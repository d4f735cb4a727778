// Asks the targets about their chunks, with several requests in flight. No chunk's bytes travel.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "blob/targets.h"
#include "client/admin/relocation.h"
#include "common/cluster_config.h"
#include "proto/chunks.pb.h"
#include "proto/cluster.pb.h"

namespace millrace::admin {

// A question about one copy of a chunk, and then its answer.
struct CopyCheck {
  enum class Verdict : uint8_t {
    kGood,
    kBad,
    kAbsent,
    kUnreachable,  // Its target is silent, or has been removed.
  };
  static Verdict VerdictOf(int code);

  uint64_t blob = 0;
  uint32_t chunk = 0;
  uint32_t target = 0;
  uint32_t offset = 0;
  uint32_t length = 0;
  Verdict verdict = Verdict::kUnreachable;
  std::shared_ptr<const proto::BlobRecord> offloaded = nullptr;  // Then it has no target.
};

// A target that has failed to answer twice in a row is not asked again. Not thread-safe.
class ChunkProbe {
 public:
  explicit ChunkProbe(const ClusterConfig& cluster);

  // Takes in which targets there are.
  void Update(const proto::ClusterStatus& status);

  // Each of these fails only if this machine cannot use the fabric.
  absl::Status Check(std::span<CopyCheck> copies);
  absl::StatusOr<std::vector<Holdings>> List(std::span<const proto::BlobRecord> blobs);
  absl::Status PingAll();
  // A reply that has no `tier_failure` is the answer.
  absl::StatusOr<std::vector<proto::ChunkReply>> Search(
      std::span<const proto::SearchTier> questions);

  // Why the last check that has failed in a tier did.
  std::string FailureIn(uint64_t tier) { return tier_failures_[tier]; }

  // The targets that have not been removed, and do not answer.
  std::vector<std::string> Silent() const;
  size_t count() const { return peers_.size(); }

 private:
  struct Question {
    proto::ChunkRequest request;
    std::function<void(const proto::ChunkReply&)> on_reply;  // It may add questions.
    std::function<bool()> is_pointless;                      // Optional.
    int attempt = 0;
  };
  struct Peer {
    bool can_answer() const { return up && !failed; }

    bool up = false;
    bool removed = false;  // It is searched, but its copies do not count.
    bool failed = false;
    size_t in_flight = 0;
    std::deque<Question> waiting;
  };
  struct Outcome {
    uint32_t target = 0;
    Question question;
    absl::Status status;
    proto::ChunkReply reply;
  };

  // Cuts the copies into as few runs as one request each can check.
  static std::vector<std::vector<CopyCheck*>> IntoRequests(std::span<CopyCheck* const> copies,
                                                           size_t max_ranges);

  void AskToCheck(uint32_t target, std::vector<CopyCheck*> copies);
  void AskToList(uint32_t target, uint64_t blob, uint32_t first_chunk, Holding& holding);
  size_t SendWaiting();  // Gives how many are in flight.
  absl::Status AnswerAll();

  // tier_probe.cc
  uint32_t NextGateway();  // 0 if no target can answer.
  void AskAboutOffloaded(std::span<CopyCheck> copies);
  void AskToCheckTier(std::vector<CopyCheck*> copies);

  std::map<uint32_t, Peer> peers_;
  uint32_t last_gateway_ = 0;
  std::map<uint64_t, int> fruitless_;  // By tier, as is the next.
  std::map<uint64_t, std::string> tier_failures_;

  std::mutex mutex_;
  std::condition_variable answered_;
  std::vector<Outcome> outcomes_;  // Guarded by mutex_.

  blob::Targets targets_;  // Last, since its callbacks use the above.
};

}  // namespace millrace::admin
