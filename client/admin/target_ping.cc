#include "client/admin/target_ping.h"

#include <latch>

#include "blob/targets.h"
#include "common/error.h"
#include "proto/chunks.pb.h"

namespace millrace::admin {

std::vector<absl::Status> PingTargets(const std::string& cluster_id,
                                      std::span<const proto::TargetInfo> targets) {
  std::vector<absl::Status> outcomes(targets.size());
  std::latch unanswered(std::ssize(targets));
  blob::Targets::Options options;
  options.cluster = cluster_id;
  options.background = true;
  blob::Targets peers(std::move(options));
  for (proto::TargetInfo target : targets) {
    target.clear_more_addresses();  // Clients can do without the further workers.
    peers.Update(target);
  }
  for (size_t i = 0; i < targets.size(); ++i) {
    proto::ChunkRequest request;
    request.mutable_ping();
    peers.Call(TargetId(targets[i].id()), request, {}, /*attempt=*/1,
               [&, i](const absl::Status& status, const proto::ChunkReply&) {
                 // A target asks for a pass only once it knows that it is the one meant.
                 if (ErrnoOf(status) != EACCES) outcomes[i] = status;
                 unanswered.count_down();
               });
  }
  unanswered.wait();
  return outcomes;
}

}  // namespace millrace::admin
