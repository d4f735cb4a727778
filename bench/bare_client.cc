#include "bench/bare_client.h"

#include <fcntl.h>
#include <netdb.h>
#include <poll.h>
#include <sys/socket.h>

#include "absl/time/clock.h"
#include "common/error.h"
#include "common/limits.h"

namespace millrace::bench {
namespace {

constexpr int kAwaitMillis = 60'000;

absl::StatusOr<UniqueFd> Dial(const HostPort& metad) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const std::string port = std::to_string(metad.port);
  if (const int error = getaddrinfo(metad.host.c_str(), port.c_str(), &hints, &found)) {
    return Error(EHOSTUNREACH, gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(found, &freeaddrinfo);
  UniqueFd fd(socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (!fd || connect(fd.get(), found->ai_addr, found->ai_addrlen) != 0 ||
      fcntl(fd.get(), F_SETFL, O_NONBLOCK) != 0) {
    return SystemError("cannot connect to " + metad.ToString());
  }
  TuneConnection(fd.get());
  return fd;
}

absl::Status Unexpected(const proto::Response&) { return Error(EPROTO, "an answer to no call"); }

}  // namespace

absl::StatusOr<std::unique_ptr<BareClient>> BareClient::Connect(const ClusterConfig& cluster) {
  absl::StatusOr<std::unique_ptr<BareClient>> client;
  for (const HostPort& metad : cluster.metads) {
    client = Connect(cluster, metad);
    if (client.ok()) break;  // A standby hangs up.
  }
  return client;
}

absl::StatusOr<std::unique_ptr<BareClient>> BareClient::Connect(const ClusterConfig& cluster,
                                                                const HostPort& metad) {
  ASSIGN_OR_RETURN(UniqueFd socket, Dial(metad));
  auto client = std::make_unique<BareClient>(
      std::move(socket), cluster.is_secure() ? kTlsSessionPreamble : kSessionPreamble);
  if (cluster.is_secure()) {
    ASSIGN_OR_RETURN(const TlsContext tls, TlsContext::ForClient(cluster.certificate));
    client->socket_.Encrypt(tls);
    RETURN_IF_ERROR(client->socket_.ShakeHands(absl::Milliseconds(kAwaitMillis)));
  }
  proto::ClientMessage message;
  proto::Hello& hello = *message.mutable_hello();
  hello.set_min_protocol(kMinProtocol);
  hello.set_max_protocol(kMaxProtocol);
  hello.set_cluster(cluster.id);
  hello.set_token(cluster.TokenToShow());
  hello.set_description("metad_load");
  RETURN_IF_ERROR(client->Write(message));
  while (!client->welcomed_) {
    RETURN_IF_ERROR(client->Await(POLLIN));
    RETURN_IF_ERROR(client->Receive(Unexpected));
  }
  return client;
}

BareClient::~BareClient() {
  if (!welcomed_) return;
  proto::ClientMessage message;
  message.set_goodbye(true);
  Write(message).IgnoreError();
}

absl::Status BareClient::Send(proto::ClientMessage& message) {
  message.set_lowest_unanswered(next_sequence_);
  for (proto::Request& request : *message.mutable_requests()) {
    request.set_sequence(next_sequence_++);
  }
  unanswered_ = message.requests_size();
  if (absl::Now() - renewed_ >= absl::Seconds(1)) AddRenewal(message);
  return Write(message);
}

absl::Status BareClient::Renew() {
  RETURN_IF_ERROR(Receive(Unexpected));
  proto::ClientMessage message;
  AddRenewal(message);
  return Write(message);
}

absl::Status BareClient::Receive(Check check) {
  do {
    ASSIGN_OR_RETURN(const std::optional<std::string_view> bytes, socket_.Receive());
    if (!bytes) break;
    if (!received_.ParseFromString(*bytes)) return Error(EBADMSG);
    RETURN_IF_ERROR(FromProto(received_.error()));
    welcomed_ |= received_.has_welcome();
    if (received_.has_welcome()) renewal_ = received_.welcome().renewal();
    for (const proto::Renewal& renewal : received_.renewals()) renewal_ = renewal;
    for (const proto::Response& response : received_.responses()) {
      RETURN_IF_ERROR(FromProto(response.error()));
      RETURN_IF_ERROR(check(response));
      --unanswered_;
    }
  } while (socket_.HasMessage());
  return absl::OkStatus();
}

absl::StatusOr<uint64_t> BareClient::Call(proto::Request request) {
  proto::ClientMessage message;
  *message.add_requests() = std::move(request);
  RETURN_IF_ERROR(Send(message));
  uint64_t inode = 0;
  const auto take = [&](const proto::Response& response) {
    inode = response.node().attr().inode();
    return inode != 0 ? absl::OkStatus() : Error(ENOENT);
  };
  while (unanswered_ > 0) {
    RETURN_IF_ERROR(Await(POLLIN));
    RETURN_IF_ERROR(Receive(take));
  }
  return inode;
}

absl::Status BareClient::Write(const proto::ClientMessage& message) {
  socket_.Queue(message);
  while (true) {
    ASSIGN_OR_RETURN(const bool sent, socket_.Flush());
    if (sent) return absl::OkStatus();
    RETURN_IF_ERROR(Await(POLLOUT));
  }
}

absl::Status BareClient::Await(int16_t events) const {
  pollfd event{.fd = fd(), .events = events};
  return poll(&event, 1, kAwaitMillis) == 1 ? absl::OkStatus() : Error(ETIMEDOUT);
}

void BareClient::AddRenewal(proto::ClientMessage& message) {
  message.mutable_renew()->set_tick(renewal_.tick());
  message.mutable_renew()->set_targets_version(renewal_.targets_version());
  renewed_ = absl::Now();
}

}  // namespace millrace::bench
