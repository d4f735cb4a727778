// What one connection, or one token, can make metad hold.

#include <arpa/inet.h>
#include <poll.h>
#include <sys/resource.h>

#include "common/machine.h"
#include "common/message_socket.h"
#include "proto/session.pb.h"
#include "tests/security/fixture.h"

namespace millrace {
namespace {

// A session by hand.
class Line {
 public:
  explicit Line(const ClusterConfig& config) : config_(config) {
    UniqueFd fd(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    const sockaddr_in address{AF_INET, htons(config.metads.front().port), {htonl(INADDR_LOOPBACK)}};
    PCHECK(connect(fd.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0);
    socket_ = std::make_unique<MessageSocket>(std::move(fd), kTlsSessionPreamble);
    CHECK_OK(socket_->Flush());
  }

  absl::StatusOr<proto::ServerMessage> Greet(uint64_t client = 0) {
    socket_->Encrypt(TlsContext::ForClient(config_.certificate).value());
    RETURN_IF_ERROR(socket_->ShakeHands(absl::Minutes(1)));
    return Exchange(FromText<proto::ClientMessage>(
        "hello { min_protocol: 2 max_protocol: 2 cluster: '$0' token: '$1' client: $2 }",
        config_.id, config_.token, client));
  }

  absl::StatusOr<proto::ServerMessage> Exchange(const proto::ClientMessage& message) {
    socket_->Queue(message);
    while (!socket_->Flush().value_or(true)) Await(POLLOUT);
    absl::StatusOr<std::optional<std::string_view>> bytes;
    while ((bytes = socket_->Receive()).ok() && !bytes->has_value()) Await(POLLIN);
    RETURN_IF_ERROR(bytes.status());
    proto::ServerMessage reply;
    CHECK(reply.ParseFromString(bytes->value_or("")));
    RETURN_IF_ERROR(FromProto(reply.error()));
    return reply;
  }

  // Sends as much as the kernel takes at once, and never the rest.
  void Begin(const proto::ClientMessage& message) {
    const int room = 64 << 10;
    setsockopt(socket_->fd(), SOL_SOCKET, SO_SNDBUF, &room, sizeof room);
    socket_->Queue(message);
    socket_->Flush().IgnoreError();
  }

  bool IsCutOff() const {
    pollfd event{.fd = socket_->fd(), .events = POLLRDHUP};
    return poll(&event, 1, 0) == 1;
  }

 private:
  void Await(int16_t events) const {
    pollfd event{.fd = socket_->fd(), .events = events};
    CHECK_EQ(TEMP_FAILURE_RETRY(poll(&event, 1, 60'000)), 1) << "metad is silent";
  }

  ClusterConfig config_;
  std::unique_ptr<MessageSocket> socket_;
};

proto::ClientMessage MessageOf(size_t bytes) {
  auto message = FromText<proto::ClientMessage>("requests { sequence: 1 lookup { directory: 1 } }");
  message.mutable_requests(0)->mutable_lookup()->mutable_name()->assign(bytes, 'x');
  return message;
}

using FloodsTest = SecurityTest;

TEST_F(FloodsTest, ARegistrationCannotBeTakenOverWithAnotherToken) {
  const ClusterConfig token = Token("");
  const uint64_t client = Line(token).Greet().value().welcome().client();
  EXPECT_THAT(Line(TokenOfA()).Greet(client), FailsSaying(EACCES, "another token"));
  EXPECT_OK(Line(token).Greet(client));
}

TEST_F(FloodsTest, AMessageThatWouldParseIntoTooMuchIsRefused) {
  Line line(TokenOfA());
  ASSERT_OK(line.Greet());
  proto::ClientMessage message;
  for (int i = 0; i < 1'000'000; ++i) message.add_requests();
  EXPECT_THAT(line.Exchange(message), FailsSaying(EMSGSIZE, "too many parts"));
}

TEST_F(FloodsTest, OneTokensLargeMessagesHaveABoundThatLeavesOthersTheirs) {
  const ClusterConfig greedy = TokenOfA();
  const proto::ClientMessage large = MessageOf(15 * kMiB);
  std::vector<Line> lines;
  for (int i = 0; i < 36; ++i) {  // 34 fit.
    ASSERT_OK(lines.emplace_back(greedy).Greet());
    lines.back().Begin(large);
  }
  EXPECT_TRUE(Eventually([&] { return std::ranges::count_if(lines, &Line::IsCutOff) >= 2; }));

  Line other(TokenOfA());
  ASSERT_OK(other.Greet());
  EXPECT_EQ(other.Exchange(large).value().responses_size(), 1);
  EXPECT_TRUE(Holds(ReadFile(ConnectWith(greedy).value(), "/teams/a/data"), ours_));

  lines.clear();
  EXPECT_TRUE(Eventually([&] {
    Line again(greedy);
    return again.Greet().ok() && again.Exchange(large).ok();
  }));
}

TEST_F(FloodsTest, ConnectionsThatNeverGreetMakeWayForThoseThatDo) {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &files), 0);
  const ClusterConfig token = TokenOfA();
  std::vector<Line> silent;
  const size_t bound = size_t{512} * ScaledByCores(2, 32);
  while (silent.size() < 2 * bound) silent.emplace_back(token);
  EXPECT_TRUE(Eventually([&] {
    return std::cmp_greater_equal(std::ranges::count_if(silent, &Line::IsCutOff), bound);
  }));
  EXPECT_TRUE(Holds(ReadFile(ConnectWith(token).value(), "/teams/a/data"), ours_));
}

}  // namespace
}  // namespace millrace
