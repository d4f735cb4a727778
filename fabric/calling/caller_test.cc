// What a caller promises, above all when a server stalls, dies or misbehaves.
#include "fabric/caller.h"

#include <atomic>
#include <thread>
#include <vector>

#include "absl/time/clock.h"
#include "common/testing.h"
#include "fabric/testing/test_rig.h"

namespace millrace::fabric {
namespace {

// Makes a call that times out, and returns its data.
Slice TimeOut(Caller& caller, const Address& peer, const std::string& request, size_t size) {
  Slice data = SliceOf(caller, std::string(size, '.'));
  EXPECT_THAT(Ask(caller, peer, request, data, kBrief).get(), FailsWith(ETIMEDOUT));
  return data;
}

// A caller whose link to `peer` is up, so that its next call is sent at once.
std::unique_ptr<Caller> Connect(const Address& peer, const CallerTuning& tuning = {}) {
  std::unique_ptr<Caller> caller = OpenCaller(peer, tuning).value();
  EXPECT_OK(Ask(*caller, peer, "hello").get());
  return caller;
}

bool IsPending(const Answer& answer) {
  return answer.wait_for(std::chrono::seconds(0)) == std::future_status::timeout;
}

bool IsReleased(const Slice& data) {
  return Eventually([&] { return data.buffer.use_count() == 1; });
}

TEST(CallerTest, CarriesMessagesOfEverySize) {
  TestServer server;
  const auto caller = Connect(server.address());
  for (const size_t size : {size_t{0}, size_t{1}, size_t{900}, size_t{5000}, kMaxMessageSize}) {
    const std::string request = Noise(size, size);
    ASSERT_OK_AND_ASSIGN(const std::string reply, Ask(*caller, server.address(), request).get());
    EXPECT_TRUE(reply == request) << size;
  }
}

TEST(CallerTest, HasManyCallsInFlightToSeveralServers) {
  constexpr size_t kCalls = 40;
  std::array<TestServer, 3> servers;
  const auto caller = Connect(servers[0].address());
  std::vector<std::pair<Slice, Answer>> calls;
  for (size_t i = 0; i < kCalls * servers.size(); ++i) {
    const Slice data = SliceOf(*caller, std::string(20000, '.'));
    calls.emplace_back(data, Ask(*caller, servers[i % 3].address(), "hold", data));
  }
  for (TestServer& server : servers) {
    ASSERT_TRUE(Eventually([&] { return server.held() == kCalls; }));
  }
  for (size_t i = 0; i < calls.size(); ++i) {
    servers[i % 3].Serve(servers[i % 3].Fill(static_cast<char>(i)));
  }
  for (size_t i = 0; i < calls.size(); ++i) {
    ASSERT_OK(calls[i].second.get());
    EXPECT_TRUE(View(calls[i].first) == std::string(20000, static_cast<char>(i))) << i;
  }
}

TEST(CallerTest, TakesCallsFromManyThreadsAndFromCallbacks) {
  TestServer server;
  const auto caller = Connect(server.address());
  std::atomic<int> answered = 0;
  std::vector<std::jthread> threads;
  for (int t = 0; t < 4; ++t) {
    threads.emplace_back([&] {
      for (int i = 0; i < 200; ++i) {
        caller->Call(server.address(), "outer", {}, kAmple, [&](const auto& outer) {
          EXPECT_EQ(outer.value_or(""), "outer");
          caller->Call(server.address(), "inner", {}, kAmple,
                       [&](const auto& inner) { answered += inner.value_or("") == "inner"; });
        });
      }
    });
  }
  EXPECT_TRUE(Eventually([&] { return answered == 800; }));
}

TEST(CallerTest, AFrozenServerDelaysNoOther) {
  const auto frozen = PeerProcess::Serve();
  TestServer healthy;
  const auto caller = Connect(frozen->address());
  frozen->Freeze();
  std::vector<Answer> stuck(400);  // More than any socket buffer or send queue takes.
  for (Answer& answer : stuck) {
    answer = Ask(*caller, frozen->address(), std::string(kMaxMessageSize, 'x'));
  }
  for (int i = 0; i < 50; ++i) ASSERT_OK(Ask(*caller, healthy.address(), "quick").get());
  for (const Answer& answer : stuck) ASSERT_TRUE(IsPending(answer));
  frozen->Thaw();
  for (Answer& answer : stuck) ASSERT_OK(answer.get());
}

TEST(CallerTest, ALateWriteLandsInTheQuarantinedBufferAndNoOther) {
  const auto server = PeerProcess::Serve();
  const auto caller = Connect(server->address());
  server->Freeze();
  Slice data = TimeOut(*caller, server->address(), "L", kMiB);
  const std::string_view memory = View(data);
  const std::weak_ptr<Buffer> quarantined = std::exchange(data.buffer, nullptr);

  std::vector<Slice> others(8);
  for (Slice& other : others) other = SliceOf(*caller, std::string(kMiB, 'o'));
  data.buffer = quarantined.lock();
  ASSERT_NE(data.buffer, nullptr);

  server->Thaw();
  ASSERT_TRUE(IsReleased(data));
  ASSERT_OK(Ask(*caller, server->address(), "again").get());
  EXPECT_TRUE(memory == std::string(kMiB, 'L'));
  for (const Slice& other : others) EXPECT_TRUE(View(other) == std::string(kMiB, 'o'));
}

TEST(CallerTest, AFullQuarantineIsEndedByANewEndpointAndHealthyCallsGoOn) {
  const auto frozen = PeerProcess::Serve();
  TestServer healthy;
  const auto caller = Connect(frozen->address(), {.max_quarantined_bytes = kMiB / 2});
  const Slice wanted = SliceOf(*caller, std::string(kMiB, '.'));
  Answer answer = Ask(*caller, healthy.address(), "hold", wanted);
  ASSERT_TRUE(Eventually([&] { return healthy.held() == 1; }));

  frozen->Freeze();
  const Slice data = TimeOut(*caller, frozen->address(), "L", kMiB);
  ASSERT_TRUE(IsReleased(data));
  ASSERT_TRUE(Eventually([&] { return healthy.held() == 2; }));  // It was sent again.
  healthy.Serve(healthy.Fill('1'));
  healthy.Serve(healthy.Fill('2'));
  ASSERT_OK(answer.get());

  frozen->Thaw();
  ASSERT_OK(Ask(*caller, frozen->address(), "again").get());
  EXPECT_TRUE(View(data) == std::string(kMiB, '.'));
  EXPECT_TRUE(View(wanted) == std::string(kMiB, '2'));
}

TEST(CallerTest, ACallThatIsNeverAnsweredLeavesQuarantineInTheEnd) {
  TestServer server;
  const auto caller = Connect(server.address(), {.max_trouble = absl::Seconds(2)});
  const Slice data = TimeOut(*caller, server.address(), "hold", kMiB);
  server.Serve([](std::unique_ptr<Exchange>) {});
  EXPECT_TRUE(IsReleased(data));
}

TEST(CallerTest, ACallThatWasNotSentFreesItsBufferAtOnce) {
  const auto server = PeerProcess::Serve();
  const auto caller = Connect(server->address());
  server->Freeze();
  const Slice sent = TimeOut(*caller, server->address(), "first", kMiB);
  const Slice unsent = TimeOut(*caller, server->address(), "second", kMiB);
  EXPECT_EQ(sent.buffer.use_count(), 2);
  EXPECT_EQ(unsent.buffer.use_count(), 1);
}

TEST(CallerTest, CallsOutliveARestartOfTheServer) {
  auto server = PeerProcess::Serve();
  const Address address = server->address();
  const auto caller = Connect(address);
  server->Freeze();
  const Slice data = SliceOf(*caller, std::string(kMiB, '.'));
  Answer across = Ask(*caller, address, "R", data);
  const Slice quarantined = TimeOut(*caller, address, "L", kMiB);

  server.reset();
  EXPECT_THAT(Ask(*caller, address, "nobody", {}, kBrief).get(), FailsWith(ETIMEDOUT));
  server = PeerProcess::Serve(address.port);
  ASSERT_OK(across.get());
  EXPECT_TRUE(View(data) == std::string(kMiB, 'R'));
  EXPECT_TRUE(IsReleased(quarantined));
}

TEST(CallerTest, ABusyServerGetsTenTimesThePatience) {
  constexpr absl::Duration kPatience = absl::Milliseconds(200);
  TestServer server;
  const auto caller = Connect(server.address());
  const absl::Time start = absl::Now();
  Answer held = Ask(*caller, server.address(), "hold", {}, kPatience);

  // A loaded machine may make the server silent after all, and then the call may end early.
  absl::Duration longest_silence;
  for (absl::Time asked = start; IsPending(held);) {
    const absl::Time asked_before = std::exchange(asked, absl::Now());
    ASSERT_OK(Ask(*caller, server.address(), "quick").get());
    longest_silence = std::max(longest_silence, absl::Now() - asked_before);
  }
  EXPECT_THAT(held.get(), FailsWith(ETIMEDOUT));
  EXPECT_TRUE(absl::Now() - start > 9 * kPatience || longest_silence > kPatience / 2);
}

TEST(CallerTest, BoundsEachPeersCallsAndCancelsThemAtTheEnd) {
  TestServer server;
  auto caller = Connect(server.address(), {.max_sent_per_peer = 4, .max_queued_per_peer = 3});
  std::vector<Answer> answers(7);
  for (Answer& answer : answers) answer = Ask(*caller, server.address(), "hold");
  EXPECT_THAT(Ask(*caller, server.address(), "one too many").get(), FailsWith(EAGAIN));
  ASSERT_TRUE(Eventually([&] { return server.held() == 4; }));
  const Slice survivor = SliceOf(*caller, "still here");
  caller.reset();
  for (Answer& answer : answers) EXPECT_THAT(answer.get(), FailsWith(ECANCELED));
  EXPECT_EQ(server.held(), 4);
  EXPECT_EQ(View(survivor), "still here");
}

TEST(CallerTest, RefusesBadArguments) {
  TestServer server;
  const auto caller = Connect(server.address());
  Address peer = server.address();
  EXPECT_THAT(Ask(*caller, peer, std::string(kMaxMessageSize + 1, 'x')).get(), FailsWith(EMSGSIZE));
  EXPECT_THAT(Ask(*caller, peer, "", {.length = 1}).get(), FailsWith(EINVAL));
  EXPECT_THAT(Ask(*caller, peer, "", {caller->Allocate(1).value(), 1, 4096}).get(),
              FailsWith(EINVAL));
  peer.name = "short";
  EXPECT_THAT(Ask(*caller, peer, "").get(), FailsWith(EINVAL));
  peer.provider = "efa";
  EXPECT_THAT(Ask(*caller, peer, "").get(), FailsSaying(EPROTONOSUPPORT, "provider"));
}

TEST(CallerTest, IgnoresStrayRepliesAndRefusesDataOutOfRange) {
  BarePeer server;
  ASSERT_OK_AND_ASSIGN(const auto caller, Caller::Open(server.address()));
  const Slice data = SliceOf(*caller, "....");
  Answer answer = Ask(*caller, server.address(), "request", {data.buffer, 0, 2});
  BarePeer::Received message = server.Receive();
  const uint64_t id = message.header.caller;
  server.Send(message.sender, {.kind = Kind::kWelcome, .caller = id, .session = 7});
  while (message.header.kind != Kind::kRequest) message = server.Receive();

  const uint64_t call = message.header.call;
  const auto reply = [&](uint64_t to, uint64_t session, uint64_t call, Region carried) {
    const Header header{
        .kind = Kind::kReply, .caller = to, .session = session, .call = call, .data = carried};
    server.Send(message.sender, header, "xx");
  };
  reply(id + 1, 7, call, {.length = 2});
  reply(id, 8, call, {.length = 2});
  reply(id, 7, call + 1, {.length = 2});
  reply(id, 7, call, {.address = 1, .length = 2});
  EXPECT_THAT(answer.get(), FailsWith(EPROTO));
  EXPECT_EQ(View(data), "....");
}

TEST(CallerTest, NamesAServerOfAnotherVersion) {
  BarePeer server;
  ASSERT_OK_AND_ASSIGN(const auto caller, Caller::Open(server.address()));
  Answer answer = Ask(*caller, server.address(), "request");
  const BarePeer::Received hello = server.Receive();
  server.Send(hello.sender, {.version = 99, .kind = Kind::kWelcome, .caller = hello.header.caller});
  EXPECT_THAT(answer.get(), FailsSaying(EPROTONOSUPPORT, "version 99"));
}

}  // namespace
}  // namespace millrace::fabric
