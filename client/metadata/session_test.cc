#include "client/metadata/session.h"

#include <sys/stat.h>

#include <future>

#include "common/limits.h"
#include "common/testing.h"

namespace millrace::client {
namespace {

// Greets clients and renews their leases, and leaves the requests for the test to answer.
class FakeMetad {
 public:
  struct Heard {
    std::vector<uint64_t> hellos;     // The client that each named.
    std::vector<uint64_t> sequences;  // On the current stream.
    uint64_t lowest_unanswered = 0;
    std::vector<uint64_t> recalls_answered;
    std::vector<uint64_t> open_files;  // On the current stream.
    bool goodbye = false;
  };

  ~FakeMetad() {
    Post([this] { stopping_ = true; });
    thread_.join();
  }

  std::unique_ptr<Stream> Open(Stream::Listener& listener) {
    Post([this, &listener] { listener_ = &listener; });
    return std::make_unique<FakeStream>(*this);
  }

  // Each of these returns when the client has taken it in.
  void Send(proto::ServerMessage message) {
    Do([&] { listener_->OnMessage(message); });
  }
  void Break() {
    Do([&] { Close(); });
  }
  void RefuseNextHello(int code) {
    Do([&] { refusal_ = code; });
  }
  Heard heard() {
    Heard copy;
    Do([&] { copy = heard_; });
    return copy;
  }

 private:
  class FakeStream final : public Stream {
   public:
    explicit FakeStream(FakeMetad& metad) : metad_(metad) {}
    bool Write(proto::ClientMessage message) override {
      metad_.Post([&metad = metad_, message] { metad.Receive(message); });
      return false;
    }
    void Break() override {
      metad_.Post([&metad = metad_] { metad.Close(); });
    }

   private:
    FakeMetad& metad_;
  };

  void Receive(const proto::ClientMessage& message) {
    if (listener_ == nullptr) return;
    listener_->OnWritten();
    proto::ServerMessage reply;
    if (message.has_hello()) Greet(message.hello(), reply);
    if (message.has_renew()) reply.add_renewals();
    for (const uint64_t id : message.renew().open_files().inodes()) heard_.open_files.push_back(id);
    for (const uint64_t id : message.recalls_answered()) heard_.recalls_answered.push_back(id);
    for (const auto& request : message.requests()) heard_.sequences.push_back(request.sequence());
    heard_.lowest_unanswered = message.lowest_unanswered();
    heard_.goodbye = message.goodbye();
    listener_->OnMessage(reply);
    if (message.goodbye()) Close();
  }

  void Greet(const proto::Hello& hello, proto::ServerMessage& reply) {
    heard_.hellos.push_back(hello.client());
    if (refusal_ != 0) return reply.mutable_error()->set_code(std::exchange(refusal_, 0));
    reply.mutable_welcome()->set_client(hello.client() != 0 ? hello.client() : ++last_client_);
    reply.mutable_welcome()->set_lease_ms(3'600'000);
    reply.mutable_welcome()->set_renew_ms(10);
  }

  void Close() {
    heard_.sequences.clear();
    heard_.open_files.clear();
    if (listener_ != nullptr) std::exchange(listener_, nullptr)->OnClosed(Error(ECONNRESET));
  }

  void Post(std::function<void()> task) {
    const std::scoped_lock lock(mutex_);
    tasks_.push_back(std::move(task));
    posted_.notify_one();
  }

  void Do(const std::function<void()>& task) {
    const auto done = std::make_shared<std::promise<void>>();
    const std::future<void> finished = done->get_future();
    Post([&task, done] {
      task();
      done->set_value();
    });
    finished.wait();
  }

  void Run() {
    while (!stopping_) {
      std::unique_lock lock(mutex_);
      posted_.wait(lock, [&] { return !tasks_.empty(); });
      const std::vector<std::function<void()>> tasks = std::exchange(tasks_, {});
      lock.unlock();
      for (const auto& task : tasks) task();
    }
  }

  // These belong to the thread.
  Stream::Listener* listener_ = nullptr;
  Heard heard_;
  int refusal_ = 0;
  uint64_t last_client_ = 0;
  bool stopping_ = false;

  std::mutex mutex_;
  std::condition_variable posted_;
  std::vector<std::function<void()>> tasks_;  // Guarded by mutex_.
  std::thread thread_{[this] { Run(); }};
};

using Ids = std::vector<uint64_t>;

class SessionTest : public testing::Test {
 protected:
  void SetUp() override { ASSERT_OK(session_.Connect(absl::Minutes(1))); }

  Session::Options NewOptions() {
    return {.metads = {{.host = "metad", .port = 1}},
            .open_stream = [this](const HostPort&,
                                  Stream::Listener& listener) { return metad_.Open(listener); },
            .list_open_files = [](bool anyway) -> std::optional<std::vector<InodeId>> {
              if (!anyway) return std::nullopt;
              return std::vector{InodeId(42)};
            },
            .on_dropped =
                [this](const Cache::Dropped&) {
                  ++drops_;
                  hold_drops_.wait(true);
                }};
  }

  static proto::Request Change() {
    proto::Request request;
    request.mutable_create();
    return request;
  }
  static proto::Request Question() {
    proto::Request request;
    request.mutable_get_attr();
    return request;
  }

  // With the root, under a lease, and the sequence as its count.
  void Reply(uint64_t sequence) {
    proto::ServerMessage message;
    proto::Response& response = *message.add_responses();
    response.set_sequence(sequence);
    response.set_count(sequence);
    response.add_leases(kRootInode.value());
    response.mutable_node()->mutable_attr()->set_inode(kRootInode.value());
    response.mutable_node()->mutable_attr()->set_mode(S_IFDIR);
    metad_.Send(message);
  }

  void CacheTheRoot() {
    session_.Start(Question());
    ASSERT_TRUE(Receives({1}));
    Reply(1);
    ASSERT_NE(cache_.Find(kRootInode), nullptr);
  }

  bool Receives(const Ids& sequences) {
    return Eventually([&] { return metad_.heard().sequences == sequences; });
  }
  uint64_t CountOf(const Session::CallPtr& call) {
    return session_.Await(call, patient_).value().response.count();
  }

  Patience patient_{absl::Minutes(1)};
  Patience impatient_{absl::ZeroDuration()};
  std::atomic<int> drops_ = 0;
  std::atomic<bool> hold_drops_ = false;
  FakeMetad metad_;
  Cache cache_{Clock::Real(), kMiB};
  Session session_{NewOptions(), cache_};
};

TEST_F(SessionTest, AnswersFindTheirCallsInAnyOrderAndStrayOnesAreIgnored) {
  const Session::CallPtr first = session_.Start(Change());
  const Session::CallPtr second = session_.Start(Change());
  ASSERT_TRUE(Receives({1, 2}));
  for (const uint64_t sequence : {99, 2, 2, 0, 1}) Reply(sequence);
  EXPECT_EQ(CountOf(first), 1);
  EXPECT_EQ(CountOf(second), 2);
  session_.Close();
  EXPECT_TRUE(metad_.heard().goodbye);
}

TEST_F(SessionTest, AfterABreakItResendsWhatIsUnansweredUnderTheSameNumbers) {
  std::vector<Session::CallPtr> calls(4);
  for (auto& call : calls) call = session_.Start(Change());
  ASSERT_TRUE(Receives({1, 2, 3, 4}));
  Reply(1);
  Reply(3);
  metad_.Break();
  ASSERT_TRUE(Receives({2, 4}));
  EXPECT_EQ(metad_.heard().hellos, (Ids{0, 1}));
  EXPECT_EQ(metad_.heard().lowest_unanswered, 2);
  EXPECT_EQ(cache_.Find(kRootInode), nullptr) << "the leases went with the stream";
  EXPECT_TRUE(Eventually([&] { return metad_.heard().open_files == Ids{42}; }));

  Reply(2);
  EXPECT_EQ(CountOf(calls[1]), 2);
  EXPECT_EQ(cache_.Find(kRootInode), nullptr) << "a stored outcome may be old";
  EXPECT_TRUE(Eventually([&] { return metad_.heard().lowest_unanswered == 4; }));
}

TEST_F(SessionTest, ACallThatTimesOutIsDisownedAndItsLateAnswerStillReachesTheCache) {
  const Session::CallPtr call = session_.Start(Change());
  ASSERT_TRUE(Receives({1}));
  EXPECT_THAT(session_.Await(call, impatient_), FailsSaying(EIO, "metad"));
  EXPECT_TRUE(Eventually([&] { return metad_.heard().lowest_unanswered == 2; }));
  Reply(1);
  EXPECT_NE(cache_.Find(kRootInode), nullptr);
}

TEST_F(SessionTest, AnInterruptedWaitCanBeTakenUpAgain) {
  const Session::CallPtr call = session_.Start(Change());
  Patience interrupted(absl::Minutes(1), [] { return true; }, absl::ZeroDuration());
  EXPECT_THAT(session_.Await(call, interrupted), FailsWith(EINTR));
  session_.Start(Change());
  ASSERT_TRUE(Receives({1, 2}));
  EXPECT_EQ(metad_.heard().lowest_unanswered, 1);
  Reply(1);
  EXPECT_EQ(CountOf(call), 1);
}

TEST_F(SessionTest, CallsInFlightAreBoundedAndOneGivenUpInTheQueueIsNeverSent) {
  Ids sent;
  while (sent.size() < kMaxCallsInFlight) {
    session_.Start(Question());
    sent.push_back(sent.size() + 1);
  }
  EXPECT_THAT(session_.Ask(Change(), impatient_), FailsWith(EIO));
  session_.Start(Question());
  ASSERT_TRUE(Receives(sent));
  Reply(1);
  sent.push_back(kMaxCallsInFlight + 2);
  EXPECT_TRUE(Receives(sent));
}

TEST_F(SessionTest, AnEndedRegistrationFailsChangesThatMayHaveHappenedAndRepeatsQuestions) {
  const Session::CallPtr change = session_.Start(Change());
  const Session::CallPtr question = session_.Start(Question());
  const Session::CallPtr bound = session_.Start(Question(), session_.registration());
  ASSERT_TRUE(Receives({1, 2, 3}));
  metad_.RefuseNextHello(EIDRM);
  metad_.Break();
  EXPECT_THAT(session_.Await(change, patient_), FailsSaying(EIO, "registration"));
  EXPECT_THAT(session_.Await(bound, patient_), FailsSaying(EIO, "registration"));
  ASSERT_TRUE(Receives({2}));
  Reply(2);
  EXPECT_EQ(CountOf(question), 2);
  EXPECT_EQ(metad_.heard().hellos, (Ids{0, 1, 0}));
  EXPECT_EQ(session_.registration(), 2);
  EXPECT_THAT(session_.Ask(Change(), patient_, 1), FailsSaying(EIO, "registration"));
}

TEST_F(SessionTest, ARecallIsAnsweredOnlyOnceTheCachesAboveHaveDroppedIt) {
  ASSERT_NO_FATAL_FAILURE(CacheTheRoot());
  hold_drops_ = true;
  proto::ServerMessage message;
  message.add_recalls()->set_id(5);
  message.mutable_recalls(0)->set_lease(kRootInode.value());
  metad_.Send(message);
  EXPECT_EQ(cache_.Find(kRootInode), nullptr);
  EXPECT_TRUE(Eventually([&] { return drops_ == 1; }));

  session_.Start(Question());  // Calls go on meanwhile, and do not carry the answer.
  EXPECT_TRUE(Receives({1, 2}));
  EXPECT_THAT(metad_.heard().recalls_answered, testing::IsEmpty());
  hold_drops_ = false;
  hold_drops_.notify_all();
  EXPECT_TRUE(Eventually([&] { return metad_.heard().recalls_answered == Ids{5}; }));
}

TEST_F(SessionTest, AnExtentOutsideItsBlobIsAnError) {
  const Session::CallPtr call = session_.Start(Question());
  ASSERT_TRUE(Receives({1}));
  proto::ServerMessage message;
  proto::Response& response = *message.add_responses();
  response.set_sequence(1);
  proto::Extent& extent = *response.mutable_node()->mutable_extents()->add_extents();
  extent.set_blob(9);
  extent.set_length(1);
  metad_.Send(message);
  EXPECT_THAT(session_.Await(call, patient_), FailsSaying(EIO, "malformed"));
}

TEST_F(SessionTest, ARefusalEndsTheAttemptToConnect) {
  session_.Close();
  metad_.RefuseNextHello(EPROTO);
  Session refused(NewOptions(), cache_);
  EXPECT_THAT(refused.Connect(absl::Minutes(1)), FailsWith(EPROTO));
}

}  // namespace
}  // namespace millrace::client
