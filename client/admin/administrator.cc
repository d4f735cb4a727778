#include "client/admin/administrator.h"

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "client/cluster_status.h"
#include "common/clock.h"
#include "common/error.h"
#include "common/metad_channel.h"
#include "proto/metad_service.grpc.pb.h"

namespace millrace::admin {
namespace {

constexpr absl::Duration kFirstPatience = absl::Seconds(5);
constexpr absl::Duration kElectionPatience = absl::Seconds(10);
constexpr absl::Duration kLaterPatience = absl::Minutes(1);
constexpr absl::Duration kRetryPause = absl::Milliseconds(100);

}  // namespace

struct Administrator::Line {
  // Repeats a call until metad answers. One that `scans` the store may take any time.
  absl::Status Insist(bool scans, absl::FunctionRef<grpc::Status(grpc::ClientContext*)> call) {
    const absl::Duration patience = has_answered ? kLaterPatience : kFirstPatience;
    // After a call that has timed out there must be time to try another metad.
    const absl::Time deadline = Clock::Real().Now() + (config.metads.size() > 1 ? 2 : 1) * patience;
    for (;; absl::SleepFor(kRetryPause)) {
      if (must_search) RETURN_IF_ERROR(Search(std::max(patience, kElectionPatience)));
      grpc::ClientContext context;
      if (!scans) context.set_deadline(absl::ToChronoTime(absl::Now() + patience));
      const grpc::Status outcome = call(&context);
      has_answered |= outcome.ok();
      if (outcome.ok()) return absl::OkStatus();
      must_search = config.metads.size() > 1;
      absl::Status failure = MetadCallFailure(address, outcome);
      if (ErrnoOf(failure) != EHOSTUNREACH || Clock::Real().Now() >= deadline) return failure;
    }
  }

  absl::Status Search(absl::Duration patience) {
    ASSIGN_OR_RETURN(const Leader leader, FindLeader(config, patience));
    address = leader.address;
    stub = Dial();
    must_search = false;
    return absl::OkStatus();
  }

  std::unique_ptr<proto::Metad::Stub> Dial() const {
    return proto::Metad::NewStub(OpenMetadChannel(config, address));
  }

  const ClusterConfig& config;
  HostPort address = config.metads.front();
  std::unique_ptr<proto::Metad::Stub> stub = Dial();
  bool must_search = config.metads.size() > 1;
  bool has_answered = false;
};

Administrator::Administrator(ClusterConfig config)
    : config_(std::move(config)), line_(std::make_unique<Line>(config_)) {}

Administrator::~Administrator() = default;

absl::StatusOr<proto::ClusterStatus> Administrator::Status() {
  proto::GetStatus request;
  request.set_cluster(config_.id);
  proto::ClusterStatus status;
  RETURN_IF_ERROR(line_->Insist(/*scans=*/false, [&](grpc::ClientContext* context) {
    return line_->stub->Status(context, request, &status);
  }));
  RETURN_IF_ERROR(FromProto(status.error()));
  return status;
}

absl::StatusOr<proto::ClusterActivity> Administrator::Activity() {
  proto::GetStatus request;
  request.set_cluster(config_.id);
  proto::ClusterActivity recent;
  line_->has_answered = false;  // Somebody is watching, and should hear soon if metad is away.
  RETURN_IF_ERROR(line_->Insist(/*scans=*/false, [&](grpc::ClientContext* context) {
    return line_->stub->GetActivity(context, request, &recent);
  }));
  RETURN_IF_ERROR(FromProto(recent.error()));
  return recent;
}

absl::StatusOr<proto::AdminReply> Administrator::Ask(proto::AdminRequest request) {
  // A metad that is frozen should not be taken for one that is at work.
  if (!line_->has_answered) RETURN_IF_ERROR(Status().status());
  request.set_cluster(config_.id);
  const bool scans = request.has_check_metadata() || request.has_find_users();
  proto::AdminReply reply;
  RETURN_IF_ERROR(line_->Insist(scans, [&](grpc::ClientContext* context) {
    return line_->stub->Administer(context, request, &reply);
  }));
  RETURN_IF_ERROR(FromProto(reply.error()));
  return reply;
}

absl::StatusOr<proto::AdminReply> Administrator::ChangeTarget(uint32_t target,
                                                              proto::ChangeTarget::Action action) {
  proto::AdminRequest request;
  request.mutable_change_target()->set_target(target);
  request.mutable_change_target()->set_action(action);
  return Ask(std::move(request));
}

absl::Status Administrator::StreamBackup(absl::FunctionRef<absl::Status(std::string_view)> take) {
  RETURN_IF_ERROR(Status().status());
  proto::GetBackup request;
  request.set_cluster(config_.id);
  grpc::ClientContext context;
  const auto reader = line_->stub->Backup(&context, request);
  absl::Status status;
  for (proto::BackupBytes next; status.ok() && reader->Read(&next);) {
    status = FromProto(next.error());
    if (status.ok()) status = take(next.bytes());
  }
  if (!status.ok()) context.TryCancel();
  const grpc::Status outcome = reader->Finish();
  return !status.ok() || outcome.ok() ? status : MetadCallFailure(line_->address, outcome);
}

}  // namespace millrace::admin
