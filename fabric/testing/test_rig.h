// For tests only: servers, callers and bare endpoints on the provider under test.
//
// That is tcp on loopback, unless MILLRACE_TEST_PROVIDER names another.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <deque>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/limits.h"
#include "fabric/caller.h"
#include "fabric/server.h"
#include "fabric/transport/endpoint.h"
#include "fabric/tuning.h"

namespace millrace::fabric {

inline constexpr absl::Duration kAmple = absl::Minutes(1);        // For calls that must succeed.
inline constexpr absl::Duration kBrief = absl::Milliseconds(50);  // For calls that cannot.

ServerOptions TestOptions();

// Anything that has Allocate can make one.
template <typename Pool>
Slice SliceOf(Pool& pool, std::string_view contents) {
  Slice slice{.buffer = pool.Allocate(contents.size()).value(), .length = contents.size()};
  contents.copy(slice.buffer->data(), contents.size());
  return slice;
}

inline std::string_view View(const Slice& slice) { return {slice.bytes().data(), slice.length}; }

using Answer = std::future<absl::StatusOr<std::string>>;
Answer Ask(Caller& caller, const Address& peer, std::string request, Slice data = {},
           absl::Duration patience = kAmple);

// Echoes requests, apart from those that start with "hold", which it keeps for the test to serve.
class TestServer {
 public:
  using Step = std::function<void(std::unique_ptr<Exchange>)>;

  explicit TestServer(const ServerOptions& options = TestOptions(),
                      const ServerTuning& tuning = {});
  ~TestServer() { server_->Stop(); }

  Server& server() { return *server_; }
  Worker& worker() { return *worker_; }
  const Address& address() const { return server_->address(); }

  size_t held() const;

  // Waits for the oldest held exchange, and runs `step` with it on the worker.
  void Serve(const Step& step);

  // A step that fills the caller's data with `byte`.
  Step Fill(char byte);

 private:
  class Holder;

  std::unique_ptr<Server> server_;
  Worker* worker_ = nullptr;
  mutable std::mutex mutex_;
  std::deque<std::unique_ptr<Exchange>> held_;  // Guarded by mutex_.
};

// A process of test_peer.cc, which is killed at the end.
class PeerProcess {
 public:
  // Serves on `port`: it fills the caller's data with the request's first byte, and echoes.
  static std::unique_ptr<PeerProcess> Serve(uint16_t port = 0);

  // Makes `count` calls of "hold", each with 4 MiB of data.
  static std::unique_ptr<PeerProcess> Call(const Address& server, int count);

  PeerProcess(const PeerProcess&) = delete;
  PeerProcess& operator=(const PeerProcess&) = delete;
  ~PeerProcess();

  void Freeze() const;
  void Thaw() const;
  const Address& address() const { return address_; }

 private:
  PeerProcess(uint16_t port, int calls);

  pid_t pid_ = 0;
  Address address_;
};

// Speaks the protocol by hand, and moves data only while the test calls it.
class BarePeer {
 public:
  struct Received {
    Header header;
    std::string sender;
    std::string body;
  };

  explicit BarePeer(uint16_t port = 0);

  Endpoint& endpoint() { return *endpoint_; }
  BufferPool& pool() { return *pool_; }
  Address address() const;

  void Send(const std::string& name, const Header& header, std::string_view body = {});
  Received Receive();

  // Says hello, and returns the header for a request in the session that it got.
  Header Greet(const Address& server);

 private:
  void Poll();

  const std::shared_ptr<BufferPool> pool_ = std::make_shared<BufferPool>();
  const uint64_t caller_ = RandomId();
  std::unique_ptr<Endpoint> endpoint_;
  absl::flat_hash_map<std::string, fi_addr_t> peers_;
  std::deque<Received> received_;
};

}  // namespace millrace::fabric
