#include "fabric/testing/test_rig.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <utility>

#include "absl/log/check.h"
#include "common/testing.h"
#include "common/unique_fd.h"

namespace millrace::fabric {
namespace {

Address TestAddress(uint16_t port) {
  const ServerOptions options = TestOptions();
  SocketAddress name = SocketAddress::Resolve(options.host).value();
  name.set_port(port);
  return {options.provider, options.host, port, std::string(name.bytes())};
}

}  // namespace

ServerOptions TestOptions() {
  const char* const provider = std::getenv("MILLRACE_TEST_PROVIDER");
  if (provider == nullptr || provider == std::string_view("tcp")) return {.provider = "tcp"};
  static const std::string host = FindRdmaHost(provider).value();
  return {.provider = provider, .host = host};
}

Answer Ask(Caller& caller, const Address& peer, std::string request, Slice data,
           absl::Duration patience) {
  std::promise<absl::StatusOr<std::string>> promise;
  Answer answer = promise.get_future();
  caller.Call(peer, std::move(request), std::move(data), patience,
              [promise = std::move(promise)](absl::StatusOr<std::string_view> reply) mutable {
                promise.set_value(absl::StatusOr<std::string>(std::move(reply)));
              });
  return answer;
}

class TestServer::Holder final : public Handler {
 public:
  explicit Holder(TestServer& owner) : owner_(owner) {}

  void Handle(std::unique_ptr<Exchange> exchange) override {
    const std::string_view request = exchange->request();
    if (!request.starts_with("hold")) return exchange->Reply(std::string(request));
    const std::scoped_lock lock(owner_.mutex_);
    owner_.held_.push_back(std::move(exchange));
  }

 private:
  TestServer& owner_;
};

TestServer::TestServer(const ServerOptions& options, const ServerTuning& tuning)
    : server_(OpenServer(options, tuning).value()) {
  const auto started = std::make_shared<std::promise<Worker*>>();
  std::future<Worker*> worker = started->get_future();
  server_->Start([this, started](Worker& worker) {
    started->set_value(&worker);
    return std::make_unique<Holder>(*this);
  });
  worker_ = worker.get();
}

size_t TestServer::held() const {
  const std::scoped_lock lock(mutex_);
  return held_.size();
}

void TestServer::Serve(const Step& step) {
  CHECK(Eventually([&] { return held() > 0; })) << "no call arrived";
  std::promise<void> served;
  const std::future<void> done = served.get_future();
  worker_->Post([&, served = std::move(served)]() mutable {
    std::unique_lock lock(mutex_);
    std::unique_ptr<Exchange> exchange = std::move(held_.front());
    held_.pop_front();
    lock.unlock();
    step(std::move(exchange));
    served.set_value();
  });
  done.wait();
}

TestServer::Step TestServer::Fill(char byte) {
  return [this, byte](std::unique_ptr<Exchange> exchange) {
    exchange->Reply("filled", {{SliceOf(*server_, std::string(exchange->data_size(), byte))}});
  };
}

std::unique_ptr<PeerProcess> PeerProcess::Serve(uint16_t port) {
  return std::unique_ptr<PeerProcess>(new PeerProcess(port, 0));
}

std::unique_ptr<PeerProcess> PeerProcess::Call(const Address& server, int count) {
  return std::unique_ptr<PeerProcess>(new PeerProcess(server.port, count));
}

PeerProcess::PeerProcess(uint16_t port, int calls) {
  ServerOptions options = TestOptions();
  std::string program = std::filesystem::read_symlink("/proc/self/exe").parent_path() / "test_peer";
  std::string port_text = std::to_string(port);
  std::string calls_text = std::to_string(calls);
  const std::array<char*, 6> arguments = {program.data(),      options.provider.data(),
                                          options.host.data(), port_text.data(),
                                          calls_text.data(),   nullptr};
  std::array<int, 2> ends{};
  PCHECK(pipe2(ends.data(), O_CLOEXEC) == 0);
  const UniqueFd output(ends[0]);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  CHECK_EQ(posix_spawn(&pid_, program.c_str(), &actions, nullptr, arguments.data(), environ), 0);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  CHECK(read(output.get(), &port, sizeof port) == sizeof port) << "test_peer did not start";
  address_ = TestAddress(port);
}

PeerProcess::~PeerProcess() {
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

void PeerProcess::Freeze() const {
  kill(pid_, SIGSTOP);
  PCHECK(waitpid(pid_, nullptr, WUNTRACED) == pid_);
}

void PeerProcess::Thaw() const { kill(pid_, SIGCONT); }

BarePeer::BarePeer(uint16_t port) {
  const ServerOptions options = TestOptions();
  const SocketAddress host = SocketAddress::Resolve(options.host).value();
  const Interface interface = Interface::Find(options.provider, host).value();
  endpoint_ = Endpoint::Open(interface, port, Access::kRemote, pool_).value();
}

Address BarePeer::address() const {
  return TestAddress(SocketAddress::FromBytes(endpoint_->name()).value_or(SocketAddress()).port());
}

void BarePeer::Send(const std::string& name, const Header& header, std::string_view body) {
  if (!peers_.contains(name)) peers_[name] = endpoint_->AddPeer(name).value();
  const auto sent = [&] {
    if (endpoint_->Send(peers_[name], header, body).value()) return true;
    Poll();
    return false;
  };
  CHECK(Eventually(sent)) << "cannot send";
}

BarePeer::Received BarePeer::Receive() {
  const auto arrived = [&] {
    if (received_.empty()) Poll();
    return !received_.empty();
  };
  CHECK(Eventually(arrived)) << "no message arrived";
  Received message = std::move(received_.front());
  received_.pop_front();
  return message;
}

Header BarePeer::Greet(const Address& server) {
  const auto welcomed = [&] {
    Send(server.name, {.kind = Kind::kHello, .caller = caller_});
    Poll();
    std::erase_if(received_, [&](const Received& old) { return old.header.caller != caller_; });
    return !received_.empty();
  };
  CHECK(Eventually(welcomed)) << "no welcome arrived";

  // Each hello may get a welcome. This one's is the last, and can be told from the others.
  const uint64_t session = Receive().header.session;
  Send(server.name, {.kind = Kind::kHello, .caller = caller_, .session = session});
  while (Receive().header.call != session) {
  }
  return {.kind = Kind::kRequest, .caller = caller_, .session = session, .call = 1};
}

void BarePeer::Poll() {
  for (const Message& message : endpoint_->Poll().messages) {
    received_.push_back({message.header, std::string(message.sender), std::string(message.body)});
  }
}

}  // namespace millrace::fabric
