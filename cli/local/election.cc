#include "cli/local/election.h"

#include "cli/local/interrupt.h"
#include "cli/local/local_etcd.h"
#include "cli/local/poll.h"
#include "client/cluster_status.h"
#include "common/error.h"
#include "common/text.h"

namespace millrace::cli {
namespace {

constexpr absl::Duration kElectionPatience = absl::Minutes(1);

absl::Status KeepEtcdRunning(const ClusterDirectory& directory) {
  const std::map<std::string, Process> running = directory.FindDaemons();
  if (const auto etcd = running.find(kLocalEtcd); etcd != running.end()) {
    return directory.WritePid(kLocalEtcd, etcd->second.pid());
  }
  ASSIGN_OR_RETURN(UniqueFd log, OpenLog(directory.LogOf(kLocalEtcd)));
  ASSIGN_OR_RETURN(const Child child, StartLocalEtcd(directory.path(), std::move(log)));
  return directory.WritePid(kLocalEtcd, child.pid());
}

// EAGAIN if that may yet come.
absl::Status CheckElected(const ClusterConfig& config) {
  bool has_leader = false;
  absl::Status trouble;
  for (const absl::StatusOr<proto::MetadState>& state : FetchMetadStates(config)) {
    if (!state.ok()) continue;
    has_leader |= state->leads();
    if (state->leads() || state->trouble().empty()) continue;
    trouble = Error(state->is_stuck() ? EIO : EAGAIN, state->name() + ": " + state->trouble());
    if (state->is_stuck()) break;
  }
  return has_leader || !trouble.ok() ? trouble : Error(EAGAIN, "no metad leads");
}

}  // namespace

absl::Status AwaitElection(const ClusterDirectory& directory, const ClusterConfig& config) {
  RETURN_IF_ERROR(KeepEtcdRunning(directory));
  absl::Status status;
  PollUntil(kElectionPatience, [&] {
    status =
        directory.FindDaemons().contains(kLocalEtcd)
            ? CheckElected(config)
            : Error(ECHILD, "etcd has ended: see " + Quote(directory.LogOf(kLocalEtcd).native()));
    return ErrnoOf(status) != EAGAIN;
  });
  RETURN_IF_ERROR(CheckInterrupt());
  return status;
}

}  // namespace millrace::cli
