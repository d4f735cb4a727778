// Servers with several workers, and callers with several lanes.
#include <pthread.h>

#include <map>
#include <set>
#include <thread>

#include "absl/strings/str_cat.h"
#include "common/testing.h"
#include "fabric/testing/test_rig.h"

namespace millrace::fabric {
namespace {

// Fills the caller's data with the request's first byte, and replies with its thread's id.
class ThreadTeller final : public Handler {
 public:
  explicit ThreadTeller(Server& server) : server_(server) {}

  void Handle(std::unique_ptr<Exchange> exchange) override {
    const std::string bytes(exchange->data_size(), exchange->request().front());
    exchange->Reply(absl::StrCat(pthread_self()), {{SliceOf(server_, bytes)}});
  }

 private:
  Server& server_;
};

std::unique_ptr<Server> StartWorkers(unsigned count) {
  ServerOptions options = TestOptions();
  options.workers = count;
  std::unique_ptr<Server> server = OpenServer(options, {}).value();
  server->Start([&server = *server](Worker&) { return std::make_unique<ThreadTeller>(server); });
  return server;
}

// A lane is known by the thread that runs its callbacks.
std::future<std::thread::id> LaneOf(Caller& caller, const Address& peer, std::string request,
                                    Slice data = {}) {
  std::promise<std::thread::id> promise;
  std::future<std::thread::id> lane = promise.get_future();
  caller.Call(
      peer, std::move(request), std::move(data), kAmple,
      [promise = std::move(promise)](const absl::StatusOr<std::string_view>& reply) mutable {
        EXPECT_OK(reply);
        promise.set_value(std::this_thread::get_id());
      });
  return lane;
}

TEST(WorkersTest, EachHasAnAddressAndAThreadOfItsOwn) {
  const auto server = StartWorkers(3);
  const auto caller = OpenCaller(server->address(), {}).value();
  std::set<std::string> threads;
  for (int round = 0; round < 2; ++round) {
    for (const Address& worker : server->addresses()) {
      const Slice data = SliceOf(*caller, "....");
      threads.insert(Ask(*caller, worker, "x", data).get().value());
      EXPECT_EQ(View(data), "xxxx");
    }
  }
  EXPECT_EQ(threads.size(), 3);
}

TEST(SpreadingCallerTest, OpensLanesOnlyUnderLoadAndUpToItsLimit) {
  TestServer server;
  const auto caller =
      OpenSpreadingCaller(server.address(), {.max_lanes = 3, .lane_bytes = kMiB}).value();
  const std::thread::id first = LaneOf(*caller, server.address(), "hello").get();
  for (int i = 0; i < 50; ++i) ASSERT_EQ(LaneOf(*caller, server.address(), "hello").get(), first);

  std::vector<std::future<std::thread::id>> calls(6);
  for (auto& call : calls)
    call = LaneOf(*caller, server.address(), "hold", SliceOf(*caller, std::string(kMiB, '.')));
  for (size_t i = 0; i < calls.size(); ++i) server.Serve(server.Fill('x'));
  std::map<std::thread::id, int> lanes;
  for (auto& call : calls) ++lanes[call.get()];
  EXPECT_EQ(lanes.size(), 3);
  EXPECT_THAT(lanes, testing::Each(testing::Pair(testing::_, 2)));
  EXPECT_EQ(LaneOf(*caller, server.address(), "hello").get(), first);
}

TEST(SpreadingCallerTest, ThreadsGetTheirOwnBytesFromAnyWorkerOverAnyLane) {
  const auto server = StartWorkers(2);
  const auto caller =
      OpenSpreadingCaller(server->address(), {.max_lanes = 3, .lane_bytes = 1}).value();
  std::vector<std::jthread> threads;
  for (const char byte : std::string_view("abcd")) {
    threads.emplace_back([&, byte] {
      for (size_t i = 1; i <= 30; ++i) {
        const Slice data = SliceOf(*caller, std::string(i * 5000, '.'));
        EXPECT_OK(Ask(*caller, server->addresses()[i % 2], {byte}, data).get());
        EXPECT_TRUE(View(data) == std::string(data.length, byte));
      }
    });
  }
}

TEST(SpreadingCallerTest, ClosingCancelsTheCallsOfEveryLane) {
  TestServer server;
  auto caller = OpenSpreadingCaller(server.address(), {.max_lanes = 3, .lane_bytes = 1}).value();
  std::vector<Answer> answers(3);
  for (Answer& answer : answers) answer = Ask(*caller, server.address(), "hold");
  ASSERT_TRUE(Eventually([&] { return server.held() == answers.size(); }));
  caller.reset();
  for (Answer& answer : answers) EXPECT_THAT(answer.get(), FailsWith(ECANCELED));
}

}  // namespace
}  // namespace millrace::fabric
