#include "stored/control/metad.h"

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>

#include <atomic>
#include <chrono>

#include "absl/strings/str_cat.h"
#include "common/error.h"
#include "common/limits.h"
#include "common/metad_channel.h"
#include "common/text.h"
#include "common/version.h"
#include "proto/metad_service.grpc.pb.h"
#include "utf8_validity.h"

namespace millrace::stored {
namespace {

constexpr std::chrono::seconds kPatience(3);
constexpr std::chrono::seconds kPatienceWhenStopping(1);

// Names and complaints may hold any bytes, and protobuf rejects a whole message over one of them.
std::string ValidUtf8(const std::string& text) {
  return utf8_range::IsStructurallyValid(text) ? text : Quote(text);
}

template <typename Orders>
std::vector<DeleteOrder> FromOrders(const Orders& orders) {
  std::vector<DeleteOrder> result;
  result.reserve(orders.size());
  for (const proto::DeleteOrder& order : orders) {
    result.push_back({.blob = BlobId(order.blob()),
                      .generation = order.generation(),
                      .first_chunk = order.first_chunk(),
                      .keep = {order.keep().first_chunk(), order.keep().end_chunk(),
                               order.keep().columns(), order.keep().mask()}});
  }
  return result;
}

void ToOrder(const DeleteOrder& order, proto::DeleteOrder& wire) {
  wire.set_blob(order.blob.value());
  wire.set_generation(order.generation);
  wire.set_first_chunk(order.first_chunk);
  if (order.keep == Share()) return;
  proto::Share& keep = *wire.mutable_keep();
  keep.set_first_chunk(order.keep.first_chunk);
  keep.set_end_chunk(order.keep.end_chunk);
  keep.set_columns(order.keep.columns);
  keep.set_mask(order.keep.mask);
}

void AddObservations(const Observations::Batch& observed, proto::Heartbeat& heartbeat) {
  heartbeat.set_drive_errors(observed.drive_errors);
  heartbeat.set_serves_clients(observed.served_clients);
  *heartbeat.mutable_load() = observed.load;
  for (const Observations::BadCopy& bad : observed.bad_copies) {
    proto::ChunkCopy& copy = *heartbeat.add_bad_copies();
    copy.set_blob(bad.blob.value());
    copy.set_chunk(bad.chunk);
    copy.set_target(bad.target.value());
  }
}

class RemoteMetad final : public Metad {
 public:
  RemoteMetad(ClusterConfig cluster, Introduction introduction, Gate& gate)
      : cluster_(std::move(cluster)), introduction_(std::move(introduction)), gate_(gate) {
    for (const HostPort& metad : cluster_.metads) {
      stubs_.push_back(proto::Metad::NewStub(OpenMetadChannel(cluster_, metad)));
    }
  }

  absl::StatusOr<Answer> SendHeartbeat(const Report& report, std::stop_token stop) override {
    proto::HeartbeatReply reply;
    RETURN_IF_ERROR(Call(&Stub::SendHeartbeat, MakeHeartbeat(report), reply,
                         report.stopping ? kPatienceWhenStopping : kPatience, stop));
    if (reply.protocol() < kMinProtocol || reply.protocol() > kMaxProtocol) {
      return Error(EPROTONOSUPPORT,
                   absl::StrCat("metad chose protocol ", reply.protocol(),
                                ", which this program does not speak: upgrade the older one"));
    }
    if (reply.revocations_version() != gate_.revocations_version()) {
      gate_.SetRevoked(reply.revocations_version(), reply.revoked());
    }
    return Answer{.target = TargetId(reply.target()),
                  .journal_position = reply.journal_position(),
                  .orders = FromOrders(reply.orders()),
                  .moves = {.moves = {reply.moves().begin(), reply.moves().end()},
                            .targets = {reply.targets().begin(), reply.targets().end()},
                            .targets_version = reply.targets_version(),
                            .percent = reply.move_percent()},
                  .hurry = reply.hurry(),
                  .trust = reply.trust(),
                  .sweep = reply.sweep(),
                  .tiers = std::move(*reply.mutable_tiers())};
  }

  absl::StatusOr<Answer> FindOrphans(TargetId target, std::span<const Holding> holdings,
                                     std::stop_token stop) override {
    proto::Sweep sweep;
    sweep.set_cluster(cluster_.id);
    sweep.set_target(target.value());
    for (const Holding& holding : holdings) {
      proto::Sweep::Holding& entry = *sweep.add_holdings();
      entry.set_blob(holding.blob.value());
      entry.set_generation(holding.generation);
      entry.set_last_chunk(holding.last_chunk);
      entry.set_chunks(holding.chunks);
    }
    proto::SweepReply reply;
    RETURN_IF_ERROR(Call(&Stub::FindOrphans, sweep, reply, kPatience, stop));
    return Answer{.target = target,
                  .journal_position = reply.journal_position(),
                  .orders = FromOrders(reply.orphans())};
  }

 private:
  using Stub = proto::Metad::Stub;

  proto::Heartbeat MakeHeartbeat(const Report& report) const {
    proto::Heartbeat heartbeat;
    heartbeat.set_min_protocol(kMinProtocol);
    heartbeat.set_max_protocol(kMaxProtocol);
    heartbeat.set_cluster(cluster_.id);
    heartbeat.set_version(kVersion);
    heartbeat.set_revocations_version(gate_.revocations_version());
    heartbeat.set_drive(introduction_.drive);
    heartbeat.set_name(ValidUtf8(introduction_.name));
    heartbeat.set_host(ValidUtf8(introduction_.host));
    heartbeat.set_path(introduction_.path);
    heartbeat.set_metrics(introduction_.metrics);
    for (const fabric::Address& address : introduction_.addresses) {
      address.ToProto(heartbeat.has_address() ? heartbeat.add_more_addresses()
                                              : heartbeat.mutable_address());
    }

    heartbeat.set_target(report.membership.target.value());
    heartbeat.set_journal_position(report.membership.journal_position);
    heartbeat.set_used_bytes(report.usage.used_bytes);
    heartbeat.set_capacity_bytes(report.usage.capacity_bytes);
    heartbeat.set_stopping(report.stopping);
    heartbeat.set_trusts(report.trusts);
    heartbeat.set_targets_version(report.targets_version);
    heartbeat.mutable_moved()->Assign(report.moved.begin(), report.moved.end());
    for (const DeleteOrder& order : report.done) ToOrder(order, *heartbeat.add_done());
    AddObservations(report.observed, heartbeat);
    if (report.tiers) *heartbeat.mutable_tiers() = *report.tiers;
    for (const std::string& text : report.problems) heartbeat.add_problems(ValidUtf8(text));
    for (const std::string& text : report.warnings) heartbeat.add_warnings(ValidUtf8(text));
    return heartbeat;
  }

  // Tries each metad once. If none leads, the next call begins with another, since the first may be
  // one that keeps its callers waiting.
  template <typename Request, typename Reply>
  absl::Status Call(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&, Reply*),
                    const Request& request, Reply& reply, std::chrono::seconds patience,
                    const std::stop_token& stop) {
    const size_t first = current_;
    absl::Status failure;
    for (size_t tried = 0; tried < stubs_.size(); ++tried) {
      const size_t which = (first + tried) % stubs_.size();
      grpc::ClientContext context;
      context.set_deadline(std::chrono::system_clock::now() + patience);
      const std::stop_callback cancel(stop, [&context] { context.TryCancel(); });
      const grpc::Status status = (*stubs_[which].*method)(&context, request, &reply);
      if (status.ok()) {
        current_ = which;
        return FromProto(reply.error());
      }
      if (ErrnoOf(failure) != EACCES) failure = MetadCallFailure(cluster_.metads[which], status);
    }
    if (!stop.stop_requested()) current_ = (first + 1) % stubs_.size();
    return ErrnoOf(failure) == EHOSTUNREACH ? Error(EAGAIN, failure.message()) : failure;
  }

  const ClusterConfig cluster_;
  const Introduction introduction_;
  Gate& gate_;
  std::vector<std::unique_ptr<Stub>> stubs_;
  std::atomic<size_t> current_ = 0;
};

}  // namespace

std::unique_ptr<Metad> Metad::Connect(const ClusterConfig& cluster, Introduction introduction,
                                      Gate& gate) {
  return std::make_unique<RemoteMetad>(cluster, std::move(introduction), gate);
}

}  // namespace millrace::stored
