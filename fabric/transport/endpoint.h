// A reliable datagram endpoint, with its queues and its table of peers.
//
// An operation cannot be cancelled, and one to a frozen peer may never complete. So the endpoint
// itself holds the buffers of each operation, until it completes or the endpoint is closed.
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "fabric/buffer_pool.h"
#include "fabric/transport/domain.h"
#include "fabric/transport/gather.h"
#include "fabric/transport/provider.h"
#include "fabric/wire.h"

namespace millrace::fabric {

enum class Direction : uint8_t { kRead, kWrite };

// Not thread-safe.
class Endpoint {
 public:
  // Says, in a completion, which operation it was. The endpoint does not look into it.
  struct Tag {
    void* owner = nullptr;
    uint64_t job = 0;
    size_t bytes = 0;
  };

  struct Completion {
    Tag tag;
    bool failed = false;
  };

  // Valid until the next Poll or PrepareToWait. Malformed messages are left out.
  struct Events {
    std::vector<Completion> completions;
    std::vector<Message> messages;
  };

  static absl::StatusOr<std::unique_ptr<Endpoint>> Open(const Interface& interface, uint16_t port,
                                                        Access access,
                                                        std::shared_ptr<BufferPool> pool);

  // Once this returns, no peer can touch any buffer through this endpoint.
  ~Endpoint();

  const std::string& name() const { return name_; }
  Domain& domain() const { return *domain_; }
  GatherLimits limits() const;

  // Whether a message stays behind the writes that were posted before it. If not, a write completes
  // only once it has landed.
  bool orders_writes() const { return (info_->tx_attr->msg_order & FI_ORDER_SAW) != 0; }

  // `name` need not be trusted.
  absl::StatusOr<fi_addr_t> AddPeer(std::string_view name);
  void RemovePeer(fi_addr_t peer);

  // False means "try again later", which is all that a dead peer ever gives. Without a tag there is
  // no completion.
  absl::StatusOr<bool> Send(fi_addr_t peer, const Header& header, std::string_view body,
                            std::optional<Tag> tag = std::nullopt);
  absl::StatusOr<bool> Transfer(fi_addr_t peer, Direction direction, const Batch& batch,
                                const Region& remote, Tag tag);

  // Moves data, and returns what has happened.
  const Events& Poll();

  // How long the thread may now wait for `wait_fd`, which is negative if the provider has none.
  absl::Duration PrepareToWait();
  int wait_fd() const { return wait_fd_; }

 private:
  struct Operation {
    fi_context2 context{};  // The provider's scratch space. Its address is that of the operation.
    bool is_receive = false;
    std::optional<Tag> tag;
    absl::InlinedVector<Slice, kMaxPieces> slices;
  };

  explicit Endpoint(std::shared_ptr<BufferPool> pool) : pool_(std::move(pool)) {}

  absl::Status OpenQueues();
  absl::Status Bind();
  Operation& NewOperation();
  void Release(Operation& operation);
  absl::StatusOr<bool> Posted(Operation& operation, ssize_t code);
  absl::Status PostReceives();
  void Complete(void* context, size_t size, bool failed);

  const std::shared_ptr<BufferPool> pool_;
  std::deque<Operation> operations_;  // Outlives the provider's objects, which point into it.
  std::vector<Operation*> unused_;
  std::vector<Operation*> receives_to_post_;

  Info info_;
  std::shared_ptr<Domain> domain_;
  Fid<fid_cq> queue_;
  Fid<fid_av> peers_;
  Fid<fid_ep> endpoint_;

  std::string name_;
  int wait_fd_ = -1;
  int idle_polls_ = 0;
  Events events_;
  std::string scratch_;
};

}  // namespace millrace::fabric
