#include "tests/sdk/tapped_client.h"

#include <sys/stat.h>

#include <utility>

#include "absl/log/check.h"
#include "client/path_walk.h"

namespace millrace {

class TappedClient::TappedStream final : public client::Stream, client::Stream::Listener {
 public:
  TappedStream(TappedClient& tap, const client::StreamOpener& open, const HostPort& metad,
               Stream::Listener& listener)
      : tap_(tap), listener_(listener), real_(open(metad, *this)) {}

  bool Write(proto::ClientMessage message) override {
    if (!broken_ && tap_.Passes(message)) return real_->Write(std::move(message));
    Break();
    return false;
  }
  void Break() override {
    broken_ = true;
    real_->Break();
  }

 private:
  void OnMessage(proto::ServerMessage& message) override {
    if (broken_ || !tap_.Passes(message)) return Break();
    listener_.OnMessage(message);
  }
  void OnWritten() override { listener_.OnWritten(); }
  void OnClosed(const absl::Status& why) override { listener_.OnClosed(why); }

  TappedClient& tap_;
  Stream::Listener& listener_;
  std::atomic<bool> broken_ = false;
  const std::unique_ptr<Stream> real_;
};

class TappedClient::TappedCaller final : public fabric::Caller {
 public:
  TappedCaller(TappedClient& tap, std::unique_ptr<Caller> real)
      : tap_(tap), real_(std::move(real)) {}

  absl::StatusOr<std::shared_ptr<fabric::Buffer>> Allocate(size_t size) override {
    return real_->Allocate(size);
  }

  void Call(const fabric::Address& peer, std::string request, fabric::Slice data,
            absl::Duration patience, Callback done) override {
    proto::ChunkRequest parsed;
    CHECK(parsed.ParseFromString(request));
    auto send = [=, this, done = std::move(done)]() mutable {
      real_->Call(peer, std::move(request), std::move(data), patience, std::move(done));
    };
    std::unique_lock lock(tap_.mutex_);
    ++tap_.requests_[parsed.operation_case()];
    if (parsed.has_read()) tap_.bytes_read_ += data.length;
    if (parsed.operation_case() == tap_.holding_) {
      tap_.held_.emplace_back(std::move(send));
      return;
    }
    lock.unlock();
    send();
  }

 private:
  TappedClient& tap_;
  const std::unique_ptr<Caller> real_;
};

TappedClient::TappedClient(const TestCluster& cluster, const ClientOptions& options)
    : options_(cluster.Complete(options)) {
  client::FileSystem::Transports transports{};
  transports.open_stream = [this, open = client::SocketStreams(cluster.config().certificate)](
                               const HostPort& metad, client::Stream::Listener& listener) {
    return std::make_unique<TappedStream>(*this, open, metad, listener);
  };
  transports.open_caller =
      [this](const fabric::Address& peer) -> absl::StatusOr<std::unique_ptr<fabric::Caller>> {
    ASSIGN_OR_RETURN(auto real, fabric::Caller::Open(peer));
    return std::make_unique<TappedCaller>(*this, std::move(real));
  };
  files_ = client::FileSystem::Connect(cluster.config(), options_, {}, transports).value();
}

TappedClient::~TappedClient() {
  SetRepliesHeld(false);
  Release();
}

void TappedClient::Become(uint32_t uid, uint32_t gid, const std::vector<uint32_t>& groups) {
  who_.set_uid(uid);
  who_.set_gid(gid);
  who_.mutable_groups()->Assign(groups.begin(), groups.end());
}

client::Context TappedClient::NewContext() const {
  return {.who = who_, .patience = Patience(options_.timeout, options_.interrupted)};
}

absl::StatusOr<proto::Attr> TappedClient::Stat(std::string_view path) {
  client::Context context = NewContext();
  ASSIGN_OR_RETURN(const client::NodePtr node, client::Find(*files_, context, path));
  return node->attr;
}

absl::Status TappedClient::Chmod(std::string_view path, uint32_t mode) {
  ASSIGN_OR_RETURN(const proto::Attr attr, Stat(path));
  client::Context context = NewContext();
  proto::SetAttr call;
  call.set_inode(attr.inode());
  call.set_mode(mode);
  return files_->SetAttr(context, call).status();
}

absl::StatusOr<HandlePtr> TappedClient::Open(std::string_view path, int flags) {
  client::Context context = NewContext();
  if ((flags & O_CREAT) == 0) {
    ASSIGN_OR_RETURN(const proto::Attr attr, Stat(path));
    return files_->Open(context, InodeId(attr.inode()), flags);
  }
  ASSIGN_OR_RETURN(const client::Place place,
                   client::Walk(*files_, context, path, client::LastLink::kDoNotLook));
  proto::Create call;
  call.set_directory(place.directory.value());
  call.set_name(place.name);
  call.set_mode(S_IFREG | DEFFILEMODE);
  ASSIGN_OR_RETURN(client::NodePtr node, files_->Create(context, call));
  return files_->OpenCreated(context, std::move(node), flags);
}

absl::StatusOr<std::string> TappedClient::Read(client::Handle& file, uint64_t offset,
                                               size_t length) const {
  client::Context context = NewContext();
  ASSIGN_OR_RETURN(const client::Bytes bytes, file.Read(context, offset, length));
  std::string copy(bytes.size, '?');
  bytes.CopyTo(copy.data());
  return copy;
}

absl::Status TappedClient::Write(client::Handle& file, std::optional<uint64_t> offset,
                                 std::string_view bytes) const {
  client::Context context = NewContext();
  return file.Write(context, offset, bytes);
}

absl::Status TappedClient::Flush(client::Handle& file) const {
  client::Context context = NewContext();
  return file.Flush(context);
}

size_t TappedClient::calls() const {
  const std::scoped_lock lock(mutex_);
  size_t total = 0;
  for (const auto& [call, count] : calls_) total += count;
  return total;
}

size_t TappedClient::calls(Call call) const {
  const std::scoped_lock lock(mutex_);
  return calls_.contains(call) ? calls_.at(call) : 0;
}

void TappedClient::LoseReplyTo(Call call) {
  const std::scoped_lock lock(mutex_);
  doomed_call_ = call;
}

void TappedClient::SetRepliesHeld(bool held) {
  replies_held_ = held;
  replies_held_.notify_all();
}

void TappedClient::SetCutOff(bool cut_off) {
  const std::scoped_lock lock(mutex_);
  cut_off_ = cut_off;
}

void TappedClient::AfterCalls(size_t count, std::function<void()> hook) {
  const std::scoped_lock lock(mutex_);
  calls_until_hook_ = count;
  hook_ = std::move(hook);
}

bool TappedClient::Passes(const proto::ClientMessage& message) {
  std::unique_lock lock(mutex_);
  if (const size_t count = message.requests_size(); count <= calls_until_hook_) {
    calls_until_hook_ -= count;
  } else if (const std::function<void()> hook = std::exchange(hook_, nullptr)) {
    lock.unlock();
    hook();
    lock.lock();
  }
  for (const proto::Request& request : message.requests()) {
    ++calls_[request.call_case()];
    if (request.call_case() != doomed_call_) continue;
    doomed_sequence_ = request.sequence();
    doomed_call_ = proto::Request::CALL_NOT_SET;
  }
  return !cut_off_;
}

bool TappedClient::Passes(const proto::ServerMessage& message) {
  if (!message.responses().empty()) replies_held_.wait(true);
  const std::scoped_lock lock(mutex_);
  for (const proto::Response& response : message.responses()) {
    if (response.sequence() != doomed_sequence_) continue;
    doomed_sequence_ = 0;
    return false;
  }
  return !cut_off_;
}

size_t TappedClient::requests(Operation operation) const {
  const std::scoped_lock lock(mutex_);
  return requests_.contains(operation) ? requests_.at(operation) : 0;
}

uint64_t TappedClient::bytes_read() const {
  const std::scoped_lock lock(mutex_);
  return bytes_read_;
}

void TappedClient::Hold(Operation operation) {
  const std::scoped_lock lock(mutex_);
  holding_ = operation;
}

size_t TappedClient::held() const {
  const std::scoped_lock lock(mutex_);
  return held_.size();
}

void TappedClient::Release() {
  std::unique_lock lock(mutex_);
  holding_ = proto::ChunkRequest::OPERATION_NOT_SET;
  auto held = std::exchange(held_, {});
  lock.unlock();
  for (auto& send : held) std::move(send)();
}

}  // namespace millrace
