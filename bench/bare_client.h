// A client of metad with no cache, threads or retries, so that it costs little beside metad.
#pragma once

#include <memory>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/cluster_config.h"
#include "common/message_socket.h"
#include "proto/session.pb.h"

namespace millrace::bench {

class BareClient {
 public:
  using Check = absl::FunctionRef<absl::Status(const proto::Response&)>;

  // Returns once it is registered.
  static absl::StatusOr<std::unique_ptr<BareClient>> Connect(const ClusterConfig& cluster);

  BareClient(UniqueFd socket, std::string_view preamble) : socket_(std::move(socket), preamble) {}
  ~BareClient();

  int fd() const { return socket_.fd(); }
  int unanswered() const { return unanswered_; }

  // Numbers the requests, and adds a renewal once a second. All earlier ones must be answered.
  absl::Status Send(proto::ClientMessage& message);
  absl::Status Renew();
  // Takes what has arrived, without waiting. A call that failed is an error.
  absl::Status Receive(Check check);
  // Makes one call, and gives the inode that it is about.
  absl::StatusOr<uint64_t> Call(proto::Request request);

 private:
  static absl::StatusOr<std::unique_ptr<BareClient>> Connect(const ClusterConfig& cluster,
                                                             const HostPort& metad);
  absl::Status Write(const proto::ClientMessage& message);
  absl::Status Await(int16_t events) const;
  void AddRenewal(proto::ClientMessage& message);

  MessageSocket socket_;
  proto::ServerMessage received_;  // Kept for its memory.
  proto::Renewal renewal_;
  absl::Time renewed_ = absl::InfinitePast();
  bool welcomed_ = false;
  uint64_t next_sequence_ = 1;
  int unanswered_ = 0;
};

}  // namespace millrace::bench
