// What a server promises, above all when a caller stalls, dies or misbehaves.
#include "fabric/server.h"

#include <sys/eventfd.h>

#include <algorithm>
#include <atomic>
#include <random>
#include <vector>

#include "common/testing.h"
#include "common/unique_fd.h"
#include "fabric/testing/test_rig.h"

namespace millrace::fabric {
namespace {

using Transfers = std::vector<Exchange::Transfer>;

std::unique_ptr<Caller> CallerOf(const TestServer& server) {
  return Caller::Open(server.address()).value();
}

// Pulls for the oldest held exchange, and then replies.
std::future<absl::Status> Pull(TestServer& server, const Transfers& transfers) {
  std::promise<absl::Status> promise;
  std::future<absl::Status> pulled = promise.get_future();
  server.Serve([&](std::unique_ptr<Exchange> owned) {
    Exchange& exchange = *owned;
    exchange.Pull(transfers, [owned = std::move(owned),
                              promise = std::move(promise)](absl::Status status) mutable {
      owned->Reply("pulled");
      promise.set_value(std::move(status));
    });
  });
  return pulled;
}

// Ranges that do not overlap on either side, of which some touch and some are empty.
Transfers Scatter(const Slice& local, int count, std::mt19937_64& random) {
  Transfers transfers;
  for (size_t ours = 0, theirs = 0; std::ssize(transfers) < count;) {
    const size_t length = random() % (local.length / count - 1);
    ours += random() % 2;
    theirs += random() % 2;
    transfers.push_back({{local.buffer, ours, length}, theirs});
    ours += length;
    theirs += length;
  }
  std::shuffle(transfers.begin(), transfers.begin() + count / 2, random);
  return transfers;
}

class TransferTest : public testing::TestWithParam<bool> {};
INSTANTIATE_TEST_SUITE_P(WithAndWithoutOrdering, TransferTest, testing::Bool());

TEST_P(TransferTest, MovesManyRangesBothWays) {
  TestServer server(TestOptions(), {.ignore_ordering = GetParam()});
  const auto caller = CallerOf(server);
  std::mt19937_64 random(1);
  for (const auto& [size, count] :
       {std::pair<size_t, int>{4096, 1}, {4096, 3}, {114660, 28}, {kMiB, 500}, {4 * kMiB - 9, 2}}) {
    const std::string ours = Noise(size, size);
    const std::string theirs = Noise(size + 1, size);
    const Slice local = SliceOf(server.server(), ours);
    const Slice whole = SliceOf(*caller, "margin..." + theirs);
    const Slice data{whole.buffer, 9, size};

    const Transfers writes = Scatter(local, count, random);
    std::string expected = theirs;
    for (const auto& [from, to] : writes) expected.replace(to, from.length, View(from));
    Answer written = Ask(*caller, server.address(), "hold", data);
    server.Serve([&](std::unique_ptr<Exchange> exchange) { exchange->Reply("written", writes); });
    ASSERT_EQ(written.get().value_or("failed"), "written");
    ASSERT_TRUE(View(whole) == "margin..." + expected) << size;

    const Transfers reads = Scatter(local, count, random);
    std::string pulled = ours;
    for (const auto& [to, from] : reads)
      pulled.replace(to.offset, to.length, expected, from, to.length);
    Answer read = Ask(*caller, server.address(), "hold", data);
    ASSERT_OK(Pull(server, reads).get());
    ASSERT_OK(read.get());
    ASSERT_TRUE(View(local) == pulled) << size;
  }
}

TEST(ServerTest, RefusesTransfersOutOfRangeAndWritesNothing) {
  TestServer server;
  const auto caller = CallerOf(server);
  const Slice data = SliceOf(*caller, "........");
  const Slice local = SliceOf(server.server(), "xx");
  for (const Exchange::Transfer& bad : Transfers{
           {local, 3}, {local, ~size_t{0}}, {{local.buffer, 4095, 2}, 0}, {{nullptr, 0, 2}, 0}}) {
    const Transfers transfers = {{local, 0}, bad};
    Answer written = Ask(*caller, server.address(), "hold", {data.buffer, 0, 4});
    server.Serve([&](std::unique_ptr<Exchange> exchange) { exchange->Reply("", transfers); });
    EXPECT_THAT(written.get(), FailsWith(EINVAL));
    Answer read = Ask(*caller, server.address(), "hold", {data.buffer, 0, 4});
    EXPECT_THAT(Pull(server, transfers).get(), FailsWith(EINVAL));
    EXPECT_OK(read.get());
  }
  EXPECT_EQ(View(data), "........");
  EXPECT_EQ(View(local), "xx");

  Answer answer = Ask(*caller, server.address(), "hold");
  server.Serve([](auto exchange) { exchange->Reply(std::string(kMaxMessageSize + 1, 'x')); });
  EXPECT_THAT(answer.get(), FailsWith(EMSGSIZE));
}

TEST(ServerTest, AdmitsCallsWithinItsBoundsAndKeepsRoomForANewcomer) {
  ServerOptions options = TestOptions();
  options.max_bytes = 4 * kMiB;
  options.max_bytes_per_peer = 2 * kMiB;
  TestServer server(options, {.max_waiting_per_peer = 3});
  std::vector<std::unique_ptr<Caller>> callers;
  std::vector<Answer> answers;

  // The first meets the bound for a peer, the second the shared bound, and the third the whole.
  // A refusal shows that the server has seen all the calls before it.
  for (const size_t admitted : {2, 1, 1, 0}) {
    Caller& caller = *callers.emplace_back(CallerOf(server));
    const auto ask = [&] {
      return Ask(caller, server.address(), "hold", {caller.Allocate(kMiB).value(), 0, kMiB});
    };
    const size_t expected = server.held() + admitted;
    for (size_t i = 0; i < admitted; ++i) answers.push_back(ask());
    ASSERT_TRUE(Eventually([&] { return server.held() == expected; }));
    for (int i = 0; i < 3; ++i) answers.push_back(ask());
    ASSERT_THAT(ask().get(), FailsWith(EAGAIN));
    ASSERT_EQ(server.held(), expected);
  }
  for (size_t i = 0; i < answers.size(); ++i) {
    EXPECT_LE(server.held(), 4);
    server.Serve(server.Fill('x'));
  }
  for (Answer& answer : answers) EXPECT_OK(answer.get());
}

TEST(ServerTest, AKilledCallerLeavesNothingBehind) {
  ServerOptions options = TestOptions();
  options.max_bytes = 16 * kMiB;
  TestServer server(options);
  auto victim = PeerProcess::Call(server.address(), 3);
  ASSERT_TRUE(Eventually([&] { return server.held() == 3; }));
  const Slice local = SliceOf(server.server(), std::string(4 * kMiB, 'x'));
  const auto write = [&](std::unique_ptr<Exchange> exchange) { exchange->Reply("", {{local}}); };
  victim->Freeze();
  server.Serve(write);
  victim.reset();
  server.Serve(write);
  EXPECT_FALSE(Pull(server, {{local}}).get().ok());
  EXPECT_TRUE(Eventually([&] { return local.buffer.use_count() == 1; }));

  victim = PeerProcess::Call(server.address(), 3);
  EXPECT_TRUE(Eventually([&] { return server.held() == 3; }));
}

// Over RDMA a frozen process's memory still answers, so these two are about tcp.
TEST(ServerTest, AStalledCallerLosesItsSessionAndGetsANewOneOnlyAfterTheDrain) {
  TestServer server({.provider = "tcp"}, {.stall = absl::Seconds(1)});
  const auto caller = CallerOf(server);
  const Slice data = SliceOf(*caller, std::string(kMiB, 'd'));
  Answer answer = Ask(*caller, server.address(), "hold", data);
  ASSERT_TRUE(Eventually([&] { return server.held() == 1; }));
  std::promise<void> frozen;
  std::promise<void> thaw;
  caller->Call(server.address(), "freeze", {}, kAmple, [&](const auto&) {
    frozen.set_value();
    thaw.get_future().wait();
  });
  frozen.get_future().wait();

  const Slice abandoned = SliceOf(server.server(), std::string(kMiB, '.'));
  EXPECT_THAT(Pull(server, {{abandoned}}).get(), FailsWith(ETIMEDOUT));
  EXPECT_OK(Ask(*CallerOf(server), server.address(), "another").get());
  EXPECT_GT(abandoned.buffer.use_count(), 1);  // The read may still land.

  thaw.set_value();
  ASSERT_TRUE(Eventually([&] { return server.held() == 1; }));  // It was sent again.
  EXPECT_EQ(abandoned.buffer.use_count(), 1);
  server.Serve(server.Fill('x'));
  EXPECT_OK(answer.get());
}

TEST(ServerTest, TakesBackWhatStalledCallersPin) {
  TestServer server({.provider = "tcp", .max_bytes = 6 * kMiB}, {.stall = absl::Seconds(1)});
  const auto stalled = CallerOf(server);
  const auto healthy = CallerOf(server);
  const Slice data{stalled->Allocate(4 * kMiB).value(), 0, 4 * kMiB};
  Ask(*stalled, server.address(), "hold", data);
  ASSERT_TRUE(Eventually([&] { return server.held() == 1; }));
  Answer answer = Ask(*healthy, server.address(), "hold");
  std::promise<void> frozen;
  std::promise<void> thaw;
  stalled->Call(server.address(), "freeze", {}, kAmple,
                [&, thawed = thaw.get_future()](const auto&) {
                  frozen.set_value();
                  thawed.wait();
                });
  frozen.get_future().wait();
  ASSERT_TRUE(Eventually([&] { return server.held() == 2; }));

  const Slice local{server.server().Allocate(4 * kMiB).value(), 0, 4 * kMiB};
  EXPECT_THAT(Pull(server, {{local}}).get(), FailsWith(ETIMEDOUT));
  EXPECT_TRUE(Eventually([&] { return local.buffer.use_count() == 1; }));
  for (const char* reply : {"old session", "new session"}) {
    server.Serve([&](std::unique_ptr<Exchange> exchange) { exchange->Reply(reply); });
  }
  EXPECT_EQ(answer.get().value_or("failed"), "new session");
  thaw.set_value();
}

TEST(ServerTest, ANewCallerOnAnOldPortGetsNothingOfTheOldOnes) {
  TestServer server;
  auto old = std::make_unique<BarePeer>();
  const uint16_t port = old->address().port;
  Header request = old->Greet(server.address());
  const Slice gone = SliceOf(old->pool(), std::string(kMiB, '.'));
  request.data = old->endpoint().domain().Expose(gone).value();
  for (int i = 0; i < 2; ++i) old->Send(server.address().name, request, "hold");
  ASSERT_TRUE(Eventually([&] { return server.held() == 2; }));
  old.reset();

  // The same memory, at that. One reply comes before the server knows of the heir, and one after.
  BarePeer heir(port);
  ASSERT_OK(heir.endpoint().domain().Expose(gone));
  server.Serve(server.Fill('1'));
  const Header fresh = heir.Greet(server.address());
  server.Serve(server.Fill('2'));
  heir.Send(server.address().name, fresh, "mine");
  EXPECT_EQ(heir.Receive().body, "mine");
  EXPECT_TRUE(View(gone) == std::string(kMiB, '.'));
}

TEST(ServerTest, ForgetsIdlePeersToMakeRoomAndTheyComeBack) {
  TestServer server(TestOptions(), {.max_peers = 2});
  BarePeer idle;
  const Header request = idle.Greet(server.address());
  const auto busy = CallerOf(server);
  Answer held = Ask(*busy, server.address(), "hold");
  ASSERT_TRUE(Eventually([&] { return server.held() == 1; }));
  const std::array others = {CallerOf(server), CallerOf(server)};
  for (int i = 0; i < 4; ++i) ASSERT_OK(Ask(*others[i % 2], server.address(), "in turn").get());

  server.Serve(server.Fill('x'));
  EXPECT_OK(held.get());
  EXPECT_NE(idle.Greet(server.address()).session, request.session);
}

TEST(ServerTest, ServesNoMalformedMessage) {
  TestServer server;
  const std::string& name = server.address().name;
  BarePeer peer;
  const Header valid = peer.Greet(server.address());
  const auto send = [&](auto change, std::string_view body = "hold") {
    Header header = valid;
    change(header);
    peer.Send(name, header, body);
  };
  send([](Header& header) { header.kind = Kind{77}; });
  send([](Header& header) { header.kind = Kind::kReply; });
  send([](Header& header) { header.data.length = kMaxBufferSize + 1; });
  send([](Header&) {}, "hold" + std::string(kMaxMessageSize, 'x'));
  send([](Header&) {}, "hold" + std::string(kMaxWireSize, 'x'));
  send([](Header& header) { ++header.session; });
  send([](Header& header) { ++header.version; });
  send([](Header&) {}, "valid");
  EXPECT_EQ(peer.Receive().header.kind, Kind::kWelcome);
  EXPECT_EQ(peer.Receive().header.kind, Kind::kWelcome);
  EXPECT_EQ(peer.Receive().body, "valid");
  EXPECT_EQ(server.held(), 0);

  send([](Header& header) { header.data = {.key = 1, .address = 4096, .length = kMiB}; });
  const Slice local{server.server().Allocate(kMiB).value(), 0, kMiB};
  const std::future<absl::Status> pulled = Pull(server, {{local}});
  EXPECT_TRUE(Eventually([&] {
    peer.endpoint().Poll();
    return pulled.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  }));
  EXPECT_OK(Ask(*CallerOf(server), server.address(), "still there").get());
}

TEST(ServerTest, RunsTasksAndWatchersUntilItStops) {
  TestServer server;
  const UniqueFd event(eventfd(1, EFD_CLOEXEC));
  std::atomic<eventfd_t> seen = 0;
  server.worker().Post([&] {
    server.worker().Watch(event.get(), [&] {
      eventfd_t value = 0;
      eventfd_read(event.get(), &value);
      seen += value;
    });
  });
  EXPECT_TRUE(Eventually([&] { return seen == 1; }));

  const auto caller = CallerOf(server);
  Ask(*caller, server.address(), "hold");
  std::unique_ptr<Exchange> kept;
  server.Serve([&](std::unique_ptr<Exchange> exchange) { kept = std::move(exchange); });
  server.server().Stop();
  const auto token = std::make_shared<int>();
  server.worker().Post([token, kept = std::move(kept)] { ADD_FAILURE(); });
  EXPECT_EQ(token.use_count(), 1);
}

}  // namespace
}  // namespace millrace::fabric
