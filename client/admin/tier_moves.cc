#include "client/admin/tier_moves.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/time/clock.h"
#include "client/admin/work.h"
#include "common/clock.h"
#include "common/error.h"

namespace millrace::admin {
namespace {

constexpr size_t kBlobsPerMove = 4096;
constexpr absl::Duration kTroublePatience = absl::Seconds(8);
constexpr absl::Duration kBetweenCounts = absl::Milliseconds(100);

// It is about the first of the blobs, as many as a request takes.
absl::StatusOr<proto::TierReply> AskToMove(Administrator& metad, std::span<const uint64_t> blobs,
                                           uint64_t tier, bool only_count) {
  blobs = blobs.first(std::min(blobs.size(), kBlobsPerMove));
  proto::AdminRequest request;
  proto::TierRequest::Move& move = *request.mutable_tier()->mutable_move();
  move.set_tier(tier);
  move.mutable_blobs()->Assign(blobs.begin(), blobs.end());
  move.set_only_count(only_count);
  ASSIGN_OR_RETURN(const proto::AdminReply reply, metad.Ask(std::move(request)));
  return reply.tier();
}

}  // namespace

absl::StatusOr<uint64_t> MoveToTier(Administrator& metad, std::span<const uint64_t> blobs,
                                    uint64_t tier, const std::function<void(uint64_t)>& progress) {
  for (size_t start = 0; start < blobs.size(); start += kBlobsPerMove) {
    RETURN_IF_ERROR(AskToMove(metad, blobs.subspan(start), tier, /*only_count=*/false).status());
  }
  absl::Time last_hope = Clock::Real().Now();
  std::pair<uint64_t, uint64_t> reached;  // Blobs, and the bytes of all moves.
  uint64_t diverted = 0;
  for (size_t start = 0; start < blobs.size();) {
    ASSIGN_OR_RETURN(const proto::TierReply reply,
                     AskToMove(metad, blobs.subspan(start), tier, /*only_count=*/true));
    const size_t end = std::min(start + kBlobsPerMove, blobs.size());
    if (reply.blobs_left() == 0) {
      diverted += reply.blobs_diverted();
      start = end;
      continue;
    }
    std::string trouble = reply.trouble();
    std::pair<uint64_t, uint64_t> now_reached(end - reply.blobs_left(), 0);
    if (tier == 0) {
      ASSIGN_OR_RETURN(const proto::ClusterStatus status, metad.Status());
      if (trouble.empty() && status.work().stuck_blobs() != 0)
        trouble = status.work().stuck_because();
      now_reached.second = status.work().bytes_done();
    }
    const absl::Time now = Clock::Real().Now();
    if (std::exchange(reached, now_reached) != now_reached || trouble.empty()) last_hope = now;
    if (now - last_hope > kTroublePatience) return Error(kWorkIsStuck, trouble);
    progress(reached.first);
    absl::SleepFor(kBetweenCounts);
  }
  return diverted;
}

}  // namespace millrace::admin
