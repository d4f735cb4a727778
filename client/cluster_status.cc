#include "client/cluster_status.h"

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>

#include <future>
#include <stop_token>

#include "absl/time/clock.h"
#include "common/error.h"
#include "common/metad_channel.h"
#include "proto/metad_service.grpc.pb.h"

namespace millrace {
namespace {

using Stub = proto::Metad::Stub;

constexpr absl::Duration kElectionPoll = absl::Milliseconds(50);
constexpr absl::Duration kTimeToDescribe = absl::Seconds(2);
constexpr absl::Duration kTimeToReseed = absl::Seconds(30);

class MetadLine {
 public:
  MetadLine(const ClusterConfig& config, const HostPort& metad)
      : config_(config), metad_(metad), stub_(OpenMetadChannel(config, metad)) {}

  template <typename Request, typename Reply>
  absl::StatusOr<Reply> Ask(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&,
                                                         Reply*),
                            Request request, absl::Time deadline,
                            const std::stop_token& stop = {}) {
    grpc::ClientContext context;
    context.set_deadline(absl::ToChronoTime(deadline));
    const std::stop_callback cancel(stop, [&] { context.TryCancel(); });
    request.set_cluster(config_.id);
    Reply reply;
    const grpc::Status outcome = (stub_.*method)(&context, request, &reply);
    if (!outcome.ok()) return MetadCallFailure(metad_, outcome);
    RETURN_IF_ERROR(FromProto(reply.error()));
    return reply;
  }

 private:
  const ClusterConfig& config_;
  const HostPort& metad_;
  Stub stub_;
};

// Side by side, so that one that is frozen holds up no other.
template <typename Question>
auto AskEach(const ClusterConfig& config, Question question) {
  using Answer = std::invoke_result_t<Question, MetadLine>;
  std::vector<std::future<Answer>> asked;
  asked.reserve(config.metads.size());
  for (const HostPort& metad : config.metads) {
    asked.push_back(
        std::async(std::launch::async, [&] { return question(MetadLine(config, metad)); }));
  }
  std::vector<Answer> answers;
  answers.reserve(asked.size());
  for (std::future<Answer>& answer : asked) answers.push_back(answer.get());
  return answers;
}

}  // namespace

absl::StatusOr<Leader> FindLeader(const ClusterConfig& config, absl::Duration timeout) {
  const absl::Time deadline = absl::Now() + timeout;
  const bool is_alone = config.metads.size() == 1;
  std::stop_source found;
  auto answers = AskEach(config, [&](MetadLine line) {
    while (true) {
      auto status = line.Ask(&Stub::Status, proto::GetStatus(), deadline, found.get_token());
      if (status.ok()) found.request_stop();
      if (is_alone || ErrnoOf(status.status()) != EHOSTUNREACH || found.stop_requested() ||
          absl::Now() >= deadline) {
        return status;
      }
      absl::SleepFor(kElectionPoll);
    }
  });
  for (size_t i = 0; i < answers.size(); ++i) {
    if (answers[i].ok()) return Leader{config.metads[i], *std::move(answers[i])};
  }
  for (const auto& answer : answers) {
    if (is_alone || ErrnoOf(answer.status()) != EHOSTUNREACH) return answer.status();
  }
  return Error(EHOSTUNREACH, "no metad leads among " + config.DescribeMetads());
}

absl::StatusOr<proto::ClusterStatus> FetchClusterStatus(const ClusterConfig& config,
                                                        absl::Duration timeout) {
  ASSIGN_OR_RETURN(Leader leader, FindLeader(config, timeout));
  return std::move(leader.status);
}

MetadStates FetchMetadStates(const ClusterConfig& config) {
  return AskEach(config, [](MetadLine line) {
    const absl::Time deadline = absl::Now() + kTimeToDescribe;
    auto state = line.Ask(&Stub::Describe, proto::GetStatus(), deadline);
    if (ErrnoOf(state.status()) != EHOSTUNREACH) return state;
    // A metad breaks its connections when its role changes.
    absl::SleepFor(3 * kElectionPoll);
    return absl::Now() < deadline ? line.Ask(&Stub::Describe, proto::GetStatus(), deadline) : state;
  });
}

absl::Status AskToReseed(const ClusterConfig& config, const HostPort& metad, uint64_t generation) {
  proto::ReseedRequest request;
  request.set_generation(generation);
  return MetadLine(config, metad).Ask(&Stub::Reseed, request, absl::Now() + kTimeToReseed).status();
}

}  // namespace millrace
