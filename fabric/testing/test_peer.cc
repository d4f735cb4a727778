// A process for tests to freeze and kill: see PeerProcess in test_rig.h.
//
// Usage: test_peer PROVIDER HOST PORT CALLS. With no calls to make, it serves.
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <memory>
#include <string>
#include <utility>

#include "absl/log/check.h"
#include "fabric/caller.h"
#include "fabric/server.h"
#include "fabric/transport/socket_address.h"

namespace millrace::fabric {
namespace {

class Filler final : public Handler {
 public:
  explicit Filler(Server& server) : server_(server) {}

  void Handle(std::unique_ptr<Exchange> exchange) override {
    std::string request(exchange->request());
    const size_t size = exchange->data_size();
    Slice slice{.buffer = server_.Allocate(size).value(), .length = size};
    std::ranges::fill(slice.bytes(), request[0]);
    exchange->Reply(std::move(request), {{std::move(slice)}});
  }

 private:
  Server& server_;
};

[[noreturn]] void ReportAndWait(uint16_t port) {
  PCHECK(write(STDOUT_FILENO, &port, sizeof port) == sizeof port);
  while (true) pause();
}

[[noreturn]] void Serve(const ServerOptions& options) {
  const std::unique_ptr<Server> server = Server::Open(options).value();
  server->Start([&](Worker&) { return std::make_unique<Filler>(*server); });
  ReportAndWait(server->address().port);
}

[[noreturn]] void Call(const ServerOptions& options, int calls) {
  SocketAddress name = SocketAddress::Resolve(options.host).value();
  name.set_port(options.port);
  const Address server{options.provider, options.host, options.port, std::string(name.bytes())};
  const std::unique_ptr<Caller> caller = Caller::Open(server).value();
  for (int i = 0; i < calls; ++i) {
    Slice data{.buffer = caller->Allocate(kMaxBufferSize).value(), .length = kMaxBufferSize};
    caller->Call(server, "hold", std::move(data), absl::Hours(1), [](const auto&) {});
  }
  ReportAndWait(options.port);
}

}  // namespace
}  // namespace millrace::fabric

int main(int argc, char** argv) {
  CHECK_EQ(argc, 5);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  // libfabric's sockets survive exec, and would keep the test's connections open.
  for (int fd = STDERR_FILENO + 1; fd < 1024; ++fd) close(fd);

  const millrace::fabric::ServerOptions options{
      .provider = argv[1], .host = argv[2], .port = static_cast<uint16_t>(std::stoi(argv[3]))};
  if (const int calls = std::stoi(argv[4]); calls > 0) millrace::fabric::Call(options, calls);
  millrace::fabric::Serve(options);
}
