// One worker's endpoint, and its dealings with every caller.
//
// A request waits until the byte bounds admit it, goes to the handler as an exchange, and comes
// back as jobs for its peer's outbox. Peers take turns, and the last quarter of the bound is kept
// for those that hold nothing, so that a few stalled ones cannot lock the others out.
//
// Whatever goes wrong with a peer, the cure is to end its session (fabric/wire.h). That frees all
// but the operations that were posted, which only closing the endpoint can stop. When those pin too
// much, the endpoint is opened anew under the same name, and the callers send their calls again.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/container/node_hash_map.h"
#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "fabric/buffer_pool.h"
#include "fabric/server.h"
#include "fabric/serving/outbox.h"
#include "fabric/transport/endpoint.h"
#include "fabric/transport/event_loop.h"
#include "fabric/tuning.h"

namespace millrace::fabric {

struct Request {
  Header header;
  std::string body;
};

// A caller's endpoint. It is kept for as long as an exchange or an operation refers to it.
struct Peer {
  std::optional<fi_addr_t> address;
  uint64_t caller = 0;
  uint64_t session = 0;       // 0 for none.
  bool owed_a_drain = false;  // Whether abandoned operations may touch this very caller's memory.
  std::deque<Request> waiting;
  bool in_line = false;
  size_t held_bytes = 0;
  Outbox outbox{this};
  absl::Time last_heard;
};

// Belongs to the worker's thread. Once closed, the functions for exchanges do nothing, on any
// thread.
class Responder {
 public:
  using PullCallback = absl::AnyInvocable<void(absl::Status) &&>;

  Responder(Interface interface, ServerOptions options, const ServerTuning& tuning,
            std::shared_ptr<BufferPool> pool, EventLoop& loop);

  // Opens the endpoint, and returns its address.
  absl::StatusOr<Address> Open();

  // Does what is due, without blocking.
  void Turn(Handler& handler);

  // How long the loop may now wait.
  absl::Duration PrepareToWait();

  // Fails the pulls that are under way, and closes the endpoint.
  void Close();

  // For exchanges. A call holds its bytes until its reply has gone or it is released.
  void Pull(Peer& peer, const Header& request, Job job, PullCallback done);
  void Reply(Peer& peer, const Header& request, Job job);
  void Release(Peer& peer, const Header& request);
  void Defer(PullCallback done, absl::Status status);

 private:
  void Receive(const Message& message, absl::Time now);
  Peer* FindOrAdd(std::string_view name);
  void Welcome(Peer& peer, const Header& greeting);
  void Enqueue(Peer& peer, const Message& message);
  void Notify(Peer& peer, const Header& header, std::string body);
  void Admit(Handler& handler);
  void Release(Peer& peer, size_t bytes);
  void Submit(Peer& peer, Job job);
  void Pump(Peer& peer, absl::Time now);
  void EndSession(Peer& peer, const absl::Status& why);
  void RunCallbacks();
  void Retry(absl::Time now);
  void Tend(absl::Time now);
  void Forget(absl::Time heard_before);
  void CloseEndpoint(const absl::Status& why);

  const Interface interface_;
  ServerOptions options_;  // With the port that was bound.
  const ServerTuning tuning_;
  const std::shared_ptr<BufferPool> pool_;
  EventLoop& loop_;
  std::unique_ptr<Endpoint> endpoint_;  // Null while it cannot be opened anew.
  std::atomic<bool> closed_ = false;

  absl::node_hash_map<std::string, Peer> peers_;  // By name.
  std::deque<Peer*> line_;                        // Those with requests waiting.
  absl::flat_hash_set<Peer*> blocked_;            // Those with something to post again.
  std::vector<std::pair<PullCallback, absl::Status>> callbacks_;

  size_t held_bytes_ = 0;
  size_t waiting_bytes_ = 0;
  bool may_admit_ = false;
  absl::Time retry_at_ = absl::InfiniteFuture();
  absl::Time tend_at_ = absl::InfiniteFuture();
};

}  // namespace millrace::fabric
