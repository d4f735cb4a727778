// The whole daemon, over its port, with its real clock and journal.

#include "metad/server.h"

#include <fcntl.h>
#include <google/protobuf/unknown_field_set.h>
#include <grpcpp/channel.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <list>

#include "common/message_socket.h"
#include "common/metad_channel.h"
#include "common/unique_fd.h"
#include "metad/testing/test_client.h"
#include "proto/metad_service.grpc.pb.h"

namespace millrace::metad {
namespace {

UniqueFd Dial(const Server& server) {
  UniqueFd fd(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const sockaddr_in address{.sin_family = AF_INET,
                            .sin_port = htons(server.address().port),
                            .sin_addr = {htonl(INADDR_LOOPBACK)}};
  PCHECK(connect(fd.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0);
  TuneConnection(fd.get());
  return fd;
}

class Connection {
 public:
  // It starts by sending `opening`.
  explicit Connection(const Server& server, std::string_view opening = kSessionPreamble)
      : socket_(Dial(server)) {
    SendRaw(opening);
  }

  void SendRaw(std::string_view bytes) {
    CHECK_EQ(send(socket_.fd(), bytes.data(), bytes.size(), MSG_NOSIGNAL), std::ssize(bytes));
  }

  // These give an empty message if the stream has ended.
  proto::ServerMessage Receive() {
    absl::StatusOr<std::optional<std::string_view>> bytes;
    while ((bytes = socket_.Receive()).ok() && !bytes->has_value()) Await(POLLIN);
    proto::ServerMessage reply;
    if (bytes.ok()) CHECK(reply.ParseFromString(bytes->value_or("")));
    return reply;
  }

  proto::ServerMessage Exchange(const proto::ClientMessage& message) {
    socket_.Queue(message);
    while (!socket_.Flush().value_or(true)) Await(POLLOUT);
    return Receive();
  }

  // Returns once metad has closed its end, whatever it says first.
  void AwaitEnd() {
    std::array<char, 4096> ignored{};
    do {
      Await(POLLIN);
    } while (recv(socket_.fd(), ignored.data(), ignored.size(), 0) > 0);
  }

  uint64_t Greet(const Server& server, uint64_t client = 0) {
    return Exchange(Parse<proto::ClientMessage>(
                        "hello { min_protocol: 2 max_protocol: 2 cluster: '$0' client: $1 }",
                        server.cluster(), client))
        .welcome()
        .client();
  }

  proto::Response Call(std::string_view call) {
    const proto::ServerMessage reply = Exchange(Parse<proto::ClientMessage>(
        "requests { sequence: $0 want_leases: true credentials { checked: true } $1 }", ++sequence_,
        call));
    CHECK_EQ(reply.responses_size(), 1);
    return reply.responses(0);
  }

 private:
  void Await(int16_t events) const {
    pollfd event{.fd = socket_.fd(), .events = events};
    CHECK_EQ(TEMP_FAILURE_RETRY(poll(&event, 1, 60'000)), 1) << "metad is silent";
  }

  MessageSocket socket_;
  uint64_t sequence_ = 0;
};

class ServerTest : public testing::Test {
 protected:
  ScratchDirectory scratch_;
  ServerOptions options_{
      .dir = scratch_.path() / "metad", .format = true, .lease = absl::Milliseconds(200)};
};

TEST_F(ServerTest, StopsUnderOpenStreamsAndComesBackWithItsFilesAndClients) {
  ASSERT_OK_AND_ASSIGN(auto server, Server::Start(options_));
  Connection before(*server);
  const uint64_t client = before.Greet(*server);
  const uint64_t inode = before.Call("create { directory: 1 name: 'f' }").node().attr().inode();
  options_.listen = server->address();
  server.reset();

  ASSERT_OK_AND_ASSIGN(server, Server::Start(options_));
  Connection after(*server);
  EXPECT_EQ(after.Greet(*server, client), client);
  EXPECT_EQ(after.Call("create { directory: 1 name: 'f' }").node().attr().inode(), inode);
  EXPECT_EQ(after.Call("create { directory: 1 name: 'f' }").error().code(), EEXIST);
}

TEST_F(ServerTest, GetsPastASilentClientAndFreesWhatIsDeleted) {
  options_.client_timeout = absl::Seconds(3600);
  ASSERT_OK_AND_ASSIGN(const auto server, Server::Start(options_));
  Connection silent(*server);
  Connection busy(*server);
  const uint64_t silent_id = silent.Greet(*server);
  busy.Greet(*server);
  EXPECT_EQ(silent.Call("create { directory: 1 name: 'f' }").leases_size(), 1);
  EXPECT_TRUE(busy.Call("remove { directory: 1 name: 'f' }").changed());

  Connection back(*server);
  back.Greet(*server, silent_id);
  back.Exchange(Parse<proto::ClientMessage>("goodbye: true"));
  busy.Exchange(Parse<proto::ClientMessage>("goodbye: true"));
  const auto stub = proto::Metad::NewStub(OpenMetadChannel({}, server->address()));
  EXPECT_TRUE(Eventually([&] {
    grpc::ClientContext context;
    proto::ClusterStatus status;
    EXPECT_TRUE(
        stub->Status(&context, Parse<proto::GetStatus>("cluster: '$0'", server->cluster()), &status)
            .ok());
    return status.inodes() == 1 && status.clients() == 0;
  }));
}

TEST_F(ServerTest, AnswersAMalformedMessageWithAnError) {
  ASSERT_OK_AND_ASSIGN(const auto server, Server::Start(options_));
  proto::ClientMessage message;
  message.mutable_unknown_fields()->AddLengthDelimited(proto::ClientMessage::kRenewFieldNumber,
                                                       "\xff\xff");
  EXPECT_EQ(Connection(*server).Exchange(message).error().code(), EBADMSG);
  EXPECT_NE(Connection(*server).Greet(*server), 0U);
}

TEST_F(ServerTest, HangsUpOnGarbageAndServesOn) {
  ASSERT_OK_AND_ASSIGN(const auto server, Server::Start(options_));
  Connection client(*server);
  client.Greet(*server);

  Connection oversized(*server, "MILL\xff\xff\xff\x7f");
  EXPECT_EQ(oversized.Receive().error().code(), EMSGSIZE);
  oversized.AwaitEnd();
  Connection long_greeting(*server);
  long_greeting.SendRaw(std::string("\0\0\x10\0", 4));
  EXPECT_EQ(long_greeting.Receive().error().code(), EMSGSIZE);
  Connection(*server, "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n").AwaitEnd();
  for (int seed = 0; seed < 8; ++seed) {
    Connection(*server, Noise(seed, 1000)).AwaitEnd();
    Connection framed(*server);
    framed.SendRaw(std::string("\x64\0\0\0", 4) + Noise(seed, 100));
    EXPECT_TRUE(framed.Receive().has_error());
    framed.AwaitEnd();
  }
  EXPECT_FALSE(client.Call("create { directory: 1 name: 'f' }").has_error());
}

TEST_F(ServerTest, SilentConnectionsHoldUpNeitherOthersNorAStop) {
  ASSERT_OK_AND_ASSIGN(auto server, Server::Start(options_));
  Connection slow(*server, "MI");
  std::list<Connection> silent;
  for (int round = 0; round < 10; ++round) {
    for (const std::string_view opening :
         {"", "M", "PRI ", "MILL", "MILL\x09", "MILL\x09\x01\x01"}) {
      silent.emplace_back(*server, opening);
      const Connection vanishing(*server, opening);
    }
  }
  EXPECT_NE(Connection(*server).Greet(*server), 0U);
  slow.SendRaw("LL");
  EXPECT_NE(slow.Greet(*server), 0U);
  server.reset();
  for (Connection& connection : silent) connection.AwaitEnd();
}

TEST_F(ServerTest, RefusesToStartWhereItShouldNot) {
  ASSERT_OK_AND_ASSIGN(auto server, Server::Start(options_));
  EXPECT_THAT(Server::Start(options_), FailsSaying(EBUSY, "in use"));
  const std::filesystem::path other = scratch_.path() / "other";
  EXPECT_THAT(Server::Start({.dir = other, .listen = server->address(), .format = true}),
              FailsWith(EADDRINUSE));
  EXPECT_THAT(Server::Start({.dir = other}), FailsSaying(ENOENT, "--format"));
  EXPECT_THAT(Server::Start({.dir = other, .format = true, .copies = 0}), FailsWith(EINVAL));
  EXPECT_FALSE(std::filesystem::exists(other));
  server.reset();

  EXPECT_THAT(Server::Start({.dir = options_.dir, .cluster = "other"}),
              FailsSaying(EINVAL, "another cluster"));
  std::filesystem::remove_all(options_.dir / "db");
  EXPECT_THAT(Server::Start(options_), FailsSaying(EIO, "cannot open"));
}

// The descriptor through which this process writes the database's log, or -1.
int FindLog(const std::filesystem::path& dir) {
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    std::error_code closed;
    const std::filesystem::path file = std::filesystem::read_symlink(entry, closed);
    if (file.extension() == ".log" &&
        file.parent_path() == std::filesystem::canonical(dir / "db")) {
      return std::stoi(entry.path().filename());
    }
  }
  return -1;
}

TEST_F(ServerTest, ServesReadsWhileItsDriveIsFullAndRecovers) {
  ASSERT_OK_AND_ASSIGN(auto server, Server::Start(options_));
  Connection client(*server);
  client.Greet(*server);
  EXPECT_FALSE(client.Call("create { directory: 1 name: 'before' }").has_error());
  EXPECT_OK(FromProto(client.Call("sync {}").error()));
  const UniqueFd full(open("/dev/full", O_WRONLY | O_CLOEXEC));
  ASSERT_GE(dup2(full.get(), FindLog(options_.dir)), 0);

  EXPECT_THAT(FromProto(client.Call("create { directory: 1 name: 'during' }").error()),
              FailsSaying(ENOSPC, "drive is full"));
  const proto::Response read = client.Call("lookup { directory: 1 name: 'before' }");
  EXPECT_TRUE(read.has_node());
  EXPECT_TRUE(Eventually(
      [&] { return !client.Call("create { directory: 1 name: 'after' }").has_error(); }));
  EXPECT_OK(FromProto(client.Call("sync {}").error()));
  EXPECT_EQ(client.Call("list { directory: 1 }").listing().entries_size(), 2);
}

}  // namespace
}  // namespace millrace::metad
