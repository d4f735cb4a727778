#include "metad/testing/test_client.h"

#include <chrono>
#include <condition_variable>

#include "metad/session.h"

namespace millrace::metad {

class TestClient::Stream final : public Transport {
 public:
  explicit Stream(Core& core) : session_(std::make_shared<Session>(core, *this)) {}
  ~Stream() override {
    session_->OnBroken();
    while (!IsFinished()) {
      AwaitEvent();
      Take();
    }
  }

  void StartRead() override {
    Update([this] { reading_ = true; });
  }
  void StartWrite(const proto::ServerMessage& message) override {
    Update([&] {
      CHECK(!written_ && !finished_);
      written_ = message;
    });
  }
  void Finish() override {
    Update([this] {
      CHECK(!written_ && !finished_);
      finished_ = true;
    });
  }

  bool IsFinished() {
    const std::lock_guard lock(mutex_);
    return finished_;
  }

  // False if metad is not reading.
  bool Deliver(const proto::ClientMessage& message) {
    if (const std::lock_guard lock(mutex_); !std::exchange(reading_, false)) return false;
    session_->OnMessage(message);
    return true;
  }

  std::optional<proto::ServerMessage> Take() {
    std::unique_lock lock(mutex_);
    std::optional<proto::ServerMessage> message = std::exchange(written_, std::nullopt);
    lock.unlock();
    if (message) session_->OnWritten(true);
    return message;
  }

  void AwaitEvent() {
    std::unique_lock lock(mutex_);
    CHECK(changed_.wait_for(lock, std::chrono::minutes(1), [this] { return eventful_; }))
        << "metad is silent";
    eventful_ = false;
  }

 private:
  void Update(absl::FunctionRef<void()> update) {
    const std::lock_guard lock(mutex_);
    update();
    eventful_ = true;
    changed_.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  bool eventful_ = false;                        // Guarded by mutex_.
  bool reading_ = true;                          // Guarded by mutex_.
  bool finished_ = false;                        // Guarded by mutex_.
  std::optional<proto::ServerMessage> written_;  // Guarded by mutex_.
  const std::shared_ptr<Session> session_;
};

TestClient::TestClient(TestMetad& metad) : metad_(metad) { CHECK_EQ(Reconnect(), 0); }

TestClient::~TestClient() = default;

void TestClient::OpenStream() {
  streams_.push_back(std::make_unique<Stream>(metad_.core()));
  welcome.Clear();
  error.Clear();
  recalls.clear();
  responses.clear();
}

int TestClient::Reconnect() {
  OpenStream();
  Send(Parse<proto::ClientMessage>(
      "hello { min_protocol: 2 max_protocol: 2 cluster: '$0' client: $1 }", TestMetad::kCluster,
      id_.value()));
  ReceiveUntil([this] { return welcome.client() != 0; });
  if (welcome.client() != 0) id_ = ClientId(welcome.client());
  renewal_ = welcome.renewal();
  return error.code();
}

void TestClient::Receive() {
  while (std::optional<proto::ServerMessage> message = streams_.back()->Take()) {
    ++messages;
    largest_message = std::max(largest_message, message->ByteSizeLong());
    if (message->has_error()) error = message->error();
    if (message->has_welcome()) welcome = message->welcome();
    recalls.insert(recalls.end(), message->recalls().begin(), message->recalls().end());
    unlocked.insert(unlocked.end(), message->unlocked().begin(), message->unlocked().end());
    for (const proto::Renewal& renewal : message->renewals()) renewal_ = renewal;
    for (proto::Response& response : *message->mutable_responses()) {
      const uint64_t sequence = response.sequence();
      responses.emplace(sequence, std::move(response));
    }
  }
}

void TestClient::ReceiveUntil(absl::FunctionRef<bool()> condition) {
  while (!IsClosed() && !condition()) streams_.back()->AwaitEvent();
}

bool TestClient::IsClosed() {
  Receive();
  return streams_.back()->IsFinished();
}

void TestClient::Send(const proto::ClientMessage& message) {
  if (streams_.back()->Deliver(message)) return;
  ReceiveUntil([&] { return streams_.back()->Deliver(message); });
}

uint64_t TestClient::Start(proto::Request request) {
  if (request.sequence() == 0) request.set_sequence(++last_sequence_);
  if (!request.has_credentials()) *request.mutable_credentials() = credentials;
  if (want_leases) request.set_want_leases(true);
  proto::ClientMessage message;
  *message.add_requests() = std::move(request);
  Send(message);
  return message.requests(0).sequence();
}

bool TestClient::IsAnswered(uint64_t sequence) {
  Receive();
  return responses.contains(sequence);
}

proto::Response TestClient::Await(uint64_t sequence) {
  ReceiveUntil([&] {
    while (answers_recalls && !recalls.empty()) AnswerRecalls();
    return responses.contains(sequence);
  });
  if (auto found = responses.extract(sequence)) return std::move(found.mapped());
  return Parse<proto::Response>("error { code: $0 message: 'the stream has ended' }", ECONNRESET);
}

uint64_t TestClient::MakeFile(uint64_t directory, std::string_view name) {
  return Do("create { directory: $0 name: '$1' mode: 0100644 }", directory, name)
      .node()
      .attr()
      .inode();
}

uint64_t TestClient::MakeDirectory(uint64_t directory, std::string_view name) {
  return Do("create { directory: $0 name: '$1' mode: 040755 }", directory, name)
      .node()
      .attr()
      .inode();
}

proto::Attr TestClient::Stat(uint64_t inode) {
  return Do("get_attr { inode: $0 }", inode).node().attr();
}

proto::BlobRecord TestClient::Allocate(uint32_t copies) {
  const proto::Response response =
      Do("allocate { layout { copies: $0 chunk_size: 65536 } count: 1 }", copies);
  CHECK_EQ(response.allocated_size(), 1);
  return response.allocated(0);
}

proto::BlobRecord TestClient::AppendBlob(uint64_t inode, uint64_t size) {
  proto::BlobRecord blob = Allocate();
  Do("commit { inode: $0 append: true blobs { id: $1 size: $2 } extents { length: $2 blob: $1 } }",
     inode, blob.id(), size);
  return blob;
}

proto::Renewal TestClient::Renew(const std::vector<uint64_t>& open_files) {
  auto message = Parse<proto::ClientMessage>("renew { tick: $0 targets_version: $1 open_files {} }",
                                             renewal_->tick(), renewal_->targets_version());
  for (const uint64_t inode : open_files) {
    message.mutable_renew()->mutable_open_files()->add_inodes(inode);
  }
  renewal_.reset();
  Send(message);
  ReceiveUntil([this] { return renewal_.has_value(); });
  CHECK(renewal_);
  return *renewal_;
}

void TestClient::AnswerRecalls() {
  Receive();
  proto::ClientMessage message;
  for (const proto::Recall& recall : std::exchange(recalls, {})) {
    message.add_recalls_answered(recall.id());
  }
  Send(message);
}

}  // namespace millrace::metad
