// Choosing a provider, binding, and what an endpoint does to the process around it.
#include "fabric/transport/provider.h"

#include <sys/socket.h>

#include <csignal>
#include <filesystem>
#include <iterator>

#include "common/testing.h"
#include "common/unique_fd.h"
#include "fabric/testing/test_rig.h"

namespace millrace::fabric {
namespace {

ptrdiff_t OpenFiles() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

// The address is that of a server which the test has started.
UniqueFd ConnectTo(const Address& address) {
  UniqueFd fd(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const auto* const name = reinterpret_cast<const sockaddr*>(address.name.data());
  EXPECT_EQ(connect(fd.get(), name, address.name.size()), 0);
  return fd;
}

TEST(ProviderTest, AutoTakesWhatTheHostHas) {
  const ServerOptions wanted = TestOptions();
  ASSERT_OK_AND_ASSIGN(const auto server, Server::Open({.host = wanted.host}));
  EXPECT_EQ(server->address().provider, wanted.provider);
  ASSERT_OK_AND_ASSIGN(const auto local, Server::Open({.host = "localhost"}));
  EXPECT_EQ(local->address().provider, "tcp");
  EXPECT_EQ(local->address().host, "127.0.0.1");
}

TEST(ProviderTest, SaysWhyItCannotListen) {
  TestServer first;
  ServerOptions options = TestOptions();
  options.port = first.address().port;
  EXPECT_THAT(Server::Open(options), FailsSaying(EADDRINUSE, "already in use"));
  EXPECT_THAT(Server::Open({.provider = "shm"}), FailsSaying(EINVAL, "unknown provider"));
  EXPECT_THAT(Server::Open({.provider = "verbs"}), FailsSaying(ENODEV, "127.0.0.1"));
  EXPECT_THAT(Server::Open({.host = "0.0.0.0"}), FailsSaying(EINVAL, "one interface"));
}

TEST(ProviderTest, ACallerListensOnlyWhereItsPeerIs) {
  BarePeer server;
  ASSERT_OK_AND_ASSIGN(const auto caller, Caller::Open(server.address()));
  Ask(*caller, server.address(), "request");
  const auto name = SocketAddress::FromBytes(server.Receive().sender);
  EXPECT_EQ(name.value_or(SocketAddress()).host(), server.address().host);
}

TEST(ProviderTest, RefusesNamesThatCannotBeAPeers) {
  const SocketAddress loopback = SocketAddress::Resolve("127.0.0.1").value();
  ASSERT_OK_AND_ASSIGN(const Interface interface, Interface::Find("tcp", loopback));
  ASSERT_OK_AND_ASSIGN(const auto endpoint, Endpoint::Open(interface, 0, Access::kLocal,
                                                           std::make_shared<BufferPool>()));
  const auto add = [&](const std::string& host, uint16_t port) {  // This sends nothing.
    SocketAddress name = SocketAddress::Resolve(host).value();
    name.set_port(port);
    return endpoint->AddPeer(name.bytes());
  };
  EXPECT_THAT(add("127.0.0.1", 0), FailsWith(EINVAL));
  EXPECT_THAT(add("0.0.0.0", 1), FailsWith(EINVAL));
  EXPECT_THAT(add("::1", 1), FailsWith(EINVAL));
  EXPECT_THAT(add("203.0.113.1", 1), FailsWith(ENETUNREACH));
  EXPECT_THAT(endpoint->AddPeer(std::string(endpoint->name().size(), '\xff')), FailsWith(EINVAL));
}

TEST(ProviderTest, StrayConnectionsNeitherHarmNorLeak) {
  TestServer server({.provider = "tcp"});
  ASSERT_OK_AND_ASSIGN(const auto caller, Caller::Open(server.address()));
  ASSERT_OK(Ask(*caller, server.address(), "before").get());
  const ptrdiff_t files = OpenFiles();
  for (size_t i = 0; i < 60; ++i) {
    const std::string noise = Noise(i, i * i);
    const UniqueFd stray = ConnectTo(server.address());
    send(stray.get(), noise.data(), noise.size(), MSG_NOSIGNAL);
    ASSERT_OK(Ask(*caller, server.address(), "meanwhile").get());
  }
  EXPECT_TRUE(Eventually([&] { return OpenFiles() <= files; }));
}

TEST(ProviderTest, InstallsNoSignalHandlerAndPrintsNothing) {
  const auto handlers = [] {
    std::vector<sighandler_t> result;
    for (int signal = 1; signal < SIGSYS; ++signal) {
      struct sigaction action{};
      sigaction(signal, nullptr, &action);
      result.push_back(action.sa_handler);
    }
    return result;
  };
  const std::vector<sighandler_t> before = handlers();
  testing::internal::CaptureStderr();
  TestServer server;
  EXPECT_OK(Ask(*Caller::Open(server.address()).value(), server.address(), "quiet").get());
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
  EXPECT_EQ(handlers(), before);
}

}  // namespace
}  // namespace millrace::fabric
