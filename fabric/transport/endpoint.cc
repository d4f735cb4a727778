#include "fabric/transport/endpoint.h"

#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <sys/uio.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <utility>

#include "common/error.h"

namespace millrace::fabric {
namespace {

constexpr size_t kReceives = 64;  // Further messages wait in the provider.
constexpr size_t kQueueSize = 4096;
constexpr size_t kPollBatch = 64;

// A provider that cannot block is polled: without pause for a while, and then on a timer.
constexpr int kEagerPolls = 2000;
constexpr absl::Duration kPollInterval = absl::Milliseconds(1);

// The tcp provider consults errno after a short read of a handshake. With a stale EAGAIN there, it
// leaks the socket or spins on it.
void ClearErrno() { errno = 0; }

}  // namespace

absl::StatusOr<std::unique_ptr<Endpoint>> Endpoint::Open(const Interface& interface, uint16_t port,
                                                         Access access,
                                                         std::shared_ptr<BufferPool> pool) {
  std::unique_ptr<Endpoint> self(new Endpoint(std::move(pool)));
  self->info_.reset(fi_dupinfo(interface.info.get()));
  if (interface.has_ports()) {
    SocketAddress source = interface.host;
    source.set_port(port);
    std::ranges::copy(source.bytes(), static_cast<char*>(self->info_->src_addr));
  }
  ASSIGN_OR_RETURN(self->domain_, Domain::Open(*self->info_, access));
  RETURN_IF_ERROR(self->OpenQueues());
  RETURN_IF_ERROR(self->Bind());

  for (size_t i = 0; i < kReceives; ++i) {
    ASSIGN_OR_RETURN(std::shared_ptr<Buffer> buffer, self->pool_->Allocate(kMaxWireSize));
    Operation& receive = self->NewOperation();
    receive.is_receive = true;
    receive.slices.push_back({.buffer = std::move(buffer), .length = kMaxWireSize});
    self->receives_to_post_.push_back(&receive);
  }
  RETURN_IF_ERROR(self->PostReceives());
  self->pool_->SetRegistrar(self->domain_);
  return self;
}

Endpoint::~Endpoint() {
  if (domain_) domain_->SetEndpoint(nullptr);
}

absl::Status Endpoint::OpenQueues() {
  fi_cq_attr queue_attr{.size = kQueueSize, .format = FI_CQ_FORMAT_MSG, .wait_obj = FI_WAIT_FD};
  fid_cq* queue = nullptr;
  int code = fi_cq_open(domain_->get(), &queue_attr, &queue, nullptr);
  if (code == -FI_ENOSYS) {
    queue_attr.wait_obj = FI_WAIT_NONE;
    code = fi_cq_open(domain_->get(), &queue_attr, &queue, nullptr);
  }
  RETURN_IF_ERROR(FabricStatus(code, "opening a completion queue"));
  queue_.reset(queue);
  if (queue_attr.wait_obj == FI_WAIT_FD) {
    RETURN_IF_ERROR(FabricStatus(fi_control(&queue->fid, FI_GETWAIT, &wait_fd_), "FI_GETWAIT"));
  }

  fi_av_attr table_attr{.type = FI_AV_TABLE};
  fid_av* table = nullptr;
  RETURN_IF_ERROR(FabricStatus(fi_av_open(domain_->get(), &table_attr, &table, nullptr),
                               "opening an address vector"));
  peers_.reset(table);
  return absl::OkStatus();
}

absl::Status Endpoint::Bind() {
  fid_ep* endpoint = nullptr;
  int code = fi_endpoint(domain_->get(), info_.get(), &endpoint, nullptr);
  if (code == 0) endpoint_.reset(endpoint);
  if (code == 0) code = fi_ep_bind(endpoint, &peers_->fid, 0);
  if (code == 0) code = fi_ep_bind(endpoint, &queue_->fid, FI_TRANSMIT | FI_RECV);
  if (code == 0) code = fi_enable(endpoint);
  size_t size = kMaxNameSize;
  name_.resize(size);
  if (code == 0) code = fi_getname(&endpoint->fid, name_.data(), &size);
  RETURN_IF_ERROR(FabricStatus(code, "opening an endpoint"));
  name_.resize(size);
  domain_->SetEndpoint(endpoint);
  return absl::OkStatus();
}

GatherLimits Endpoint::limits() const {
  return {.local_pieces = std::clamp<size_t>(info_->tx_attr->iov_limit, 1, kMaxPieces),
          .remote_pieces = std::clamp<size_t>(info_->tx_attr->rma_iov_limit, 1, kMaxPieces)};
}

absl::StatusOr<fi_addr_t> Endpoint::AddPeer(std::string_view name) {
  if (name.size() != name_.size()) return Error(EINVAL, "the peer has another kind of address");
  if (const std::optional<SocketAddress> ours = SocketAddress::FromBytes(name_)) {
    const std::optional<SocketAddress> theirs = SocketAddress::FromBytes(name);
    if (!theirs || theirs->IsWildcard() || theirs->port() == 0) {
      return Error(EINVAL, "the peer's address is malformed");
    }
    if (ours->IsLoopback() && !theirs->IsLoopback()) {
      return Error(ENETUNREACH, "an endpoint on loopback cannot reach " + theirs->host());
    }
  }
  alignas(std::max_align_t) std::array<char, kMaxNameSize> aligned{};
  std::ranges::copy(name, aligned.begin());
  fi_addr_t peer = FI_ADDR_NOTAVAIL;
  if (fi_av_insert(peers_.get(), aligned.data(), 1, &peer, 0, nullptr) != 1) {
    return Error(EINVAL, "the provider refuses the peer's address");
  }
  return peer;
}

void Endpoint::RemovePeer(fi_addr_t peer) { fi_av_remove(peers_.get(), &peer, 1, 0); }

absl::StatusOr<bool> Endpoint::Send(fi_addr_t peer, const Header& header, std::string_view body,
                                    std::optional<Tag> tag) {
  const Message message{.header = header, .sender = name_, .body = body};
  const size_t size = EncodedSize(message);
  if (!tag && size <= info_->tx_attr->inject_size) {
    scratch_.resize(size);
    Encode(message, scratch_.data());
    ClearErrno();
    const ssize_t code = fi_inject(endpoint_.get(), scratch_.data(), size, peer);
    if (code == 0 || code == -FI_EAGAIN) return code == 0;
    return FabricStatus(code, "sending");
  }

  Slice slice{.length = size};
  ASSIGN_OR_RETURN(slice.buffer, pool_->Allocate(size));
  ASSIGN_OR_RETURN(void* const descriptor, domain_->Descriptor(slice));
  char* const bytes = slice.buffer->data();
  Encode(message, bytes);
  Operation& operation = NewOperation();
  operation.tag = tag;
  operation.slices.push_back(std::move(slice));
  ClearErrno();
  return Posted(operation, fi_send(endpoint_.get(), bytes, size, descriptor, peer, &operation));
}

absl::StatusOr<bool> Endpoint::Transfer(fi_addr_t peer, Direction direction, const Batch& batch,
                                        const Region& remote, Tag tag) {
  std::array<iovec, kMaxPieces> ours{};
  std::array<void*, kMaxPieces> descriptors{};
  for (size_t i = 0; i < batch.local.size(); ++i) {
    ours[i] = {.iov_base = batch.local[i].bytes().data(), .iov_len = batch.local[i].length};
    ASSIGN_OR_RETURN(descriptors[i], domain_->Descriptor(batch.local[i]));
  }
  std::array<fi_rma_iov, kMaxPieces> theirs{};
  for (size_t i = 0; i < batch.remote.size(); ++i) {
    const auto [offset, length] = batch.remote[i];
    theirs[i] = {.addr = remote.address + offset, .len = length, .key = remote.key};
  }

  Operation& operation = NewOperation();
  operation.tag = tag;
  operation.slices = batch.local;
  const fi_msg_rma request{.msg_iov = ours.data(),
                           .desc = descriptors.data(),
                           .iov_count = batch.local.size(),
                           .addr = peer,
                           .rma_iov = theirs.data(),
                           .rma_iov_count = batch.remote.size(),
                           .context = &operation};
  ClearErrno();
  if (direction == Direction::kRead) {
    return Posted(operation, fi_readmsg(endpoint_.get(), &request, FI_COMPLETION));
  }
  const uint64_t flags = FI_COMPLETION | (orders_writes() ? 0 : FI_DELIVERY_COMPLETE);
  return Posted(operation, fi_writemsg(endpoint_.get(), &request, flags));
}

const Endpoint::Events& Endpoint::Poll() {
  PostReceives().IgnoreError();  // Those that failed are tried again.
  events_.completions.clear();
  events_.messages.clear();

  std::array<fi_cq_msg_entry, kPollBatch> entries;
  ClearErrno();
  const ssize_t count = fi_cq_read(queue_.get(), entries.data(), entries.size());
  for (ssize_t i = 0; i < count; ++i) Complete(entries[i].op_context, entries[i].len, false);
  if (count == -FI_EAVAIL) {
    fi_cq_err_entry error{};
    if (fi_cq_readerr(queue_.get(), &error, 0) == 1) Complete(error.op_context, 0, true);
  }
  idle_polls_ = count == -FI_EAGAIN ? std::min(idle_polls_ + 1, kEagerPolls) : 0;
  return events_;
}

absl::Duration Endpoint::PrepareToWait() {
  PostReceives().IgnoreError();
  if (wait_fd_ < 0) return idle_polls_ < kEagerPolls ? absl::ZeroDuration() : kPollInterval;
  fid* queue = &queue_->fid;
  ClearErrno();
  if (fi_trywait(domain_->fabric(), &queue, 1) == -FI_EAGAIN) return absl::ZeroDuration();
  return receives_to_post_.empty() ? absl::InfiniteDuration() : kPollInterval;
}

Endpoint::Operation& Endpoint::NewOperation() {
  if (unused_.empty()) return operations_.emplace_back();
  Operation& operation = *unused_.back();
  unused_.pop_back();
  return operation;
}

void Endpoint::Release(Operation& operation) {
  operation.tag.reset();
  operation.slices.clear();
  unused_.push_back(&operation);
}

absl::StatusOr<bool> Endpoint::Posted(Operation& operation, ssize_t code) {
  if (code == 0) return true;
  Release(operation);
  if (code == -FI_EAGAIN) return false;
  return FabricStatus(code, "sending");
}

absl::Status Endpoint::PostReceives() {
  for (; !receives_to_post_.empty(); receives_to_post_.pop_back()) {
    Operation* const receive = receives_to_post_.back();
    const Slice& slice = receive->slices.front();
    ASSIGN_OR_RETURN(void* const descriptor, domain_->Descriptor(slice));
    RETURN_IF_ERROR(FabricStatus(fi_recv(endpoint_.get(), slice.buffer->data(), slice.length,
                                         descriptor, FI_ADDR_UNSPEC, receive),
                                 "posting a receive"));
  }
  return absl::OkStatus();
}

void Endpoint::Complete(void* context, size_t size, bool failed) {
  if (context == nullptr) return;  // An error of the provider's own, or of an injected message.
  Operation& operation = *static_cast<Operation*>(context);
  if (operation.is_receive) {
    receives_to_post_.push_back(&operation);
    if (failed || size > kMaxWireSize) return;
    const std::optional<Message> message = Decode({operation.slices.front().buffer->data(), size});
    if (message) events_.messages.push_back(*message);
    return;
  }
  if (operation.tag) events_.completions.push_back({.tag = *operation.tag, .failed = failed});
  Release(operation);
}

}  // namespace millrace::fabric
