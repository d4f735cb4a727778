#include "stored/control/member.h"

#include "stored/testing/store_fixture.h"

namespace millrace::stored {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class FakeMetad final : public Metad {
 public:
  struct State {
    absl::Status heartbeat_error;
    absl::Status sweep_error;
    uint64_t position = 100;
    std::set<DeleteOrder> orders;
    std::set<BlobId> orphans;
    Report last;
    int heartbeats = 0;
    std::vector<size_t> pages;  // Their sizes.
  };

  template <typename Function>
  auto With(Function function) {
    const std::scoped_lock lock(mutex_);
    return function(state_);
  }

  absl::StatusOr<Answer> SendHeartbeat(const Report& report, std::stop_token /*stop*/) override {
    const std::scoped_lock lock(mutex_);
    ++state_.heartbeats;
    RETURN_IF_ERROR(state_.heartbeat_error);
    state_.last = report;
    for (const DeleteOrder& order : report.done) state_.orders.erase(order);
    return Answer{TargetId(3), state_.position, {state_.orders.begin(), state_.orders.end()}};
  }

  absl::StatusOr<Answer> FindOrphans(TargetId target, std::span<const Holding> holdings,
                                     std::stop_token /*stop*/) override {
    const std::scoped_lock lock(mutex_);
    state_.pages.push_back(holdings.size());
    RETURN_IF_ERROR(state_.sweep_error);
    Answer answer = {target, state_.position};
    for (const Holding& held : holdings) {
      if (state_.orphans.contains(held.blob)) answer.orders.push_back({held.blob, held.generation});
    }
    return answer;
  }

 private:
  std::mutex mutex_;
  State state_;  // Guarded by mutex_.
};

class MemberTest : public StoreFixture {
 protected:
  void SetUp() override { ASSERT_OK(Open()); }

  absl::Status Join(const std::function<bool()>& give_up = {}) {
    member_.reset();
    RETURN_IF_ERROR(Open());
    member_.emplace(Member::Options{.heartbeat_interval = absl::Milliseconds(10)}, *store_, metad_,
                    observations_, complaints_);
    return member_->Join(give_up);
  }

  void AwaitHeartbeats(int count) {
    const auto sent = [this] { return metad_.With([](auto& state) { return state.heartbeats; }); };
    const int goal = sent() + count;
    EXPECT_TRUE(Eventually([&] { return sent() >= goal; }));
  }
  void Order(uint64_t blob) {
    metad_.With([&](auto& state) { state.orders.insert({BlobId(blob), 1}); });
  }
  bool OrdersAreDone() {
    return metad_.With([](auto& state) { return state.orders.empty(); });
  }
  Metad::Report LastReport() {
    return metad_.With([](auto& state) { return state.last; });
  }

  FakeMetad metad_;
  Observations observations_;
  std::optional<Member> member_;
};

TEST_F(MemberTest, ANewTargetWaitsForItsIdAndAKnownOneDoesNot) {
  const auto be_away = [](auto& state) { state.heartbeat_error = Error(EAGAIN); };
  metad_.With(be_away);
  EXPECT_THAT(Join([] { return true; }), FailsWith(ECANCELED));
  ASSERT_OK(Join([&] {
    metad_.With([](auto& state) { state.heartbeat_error = absl::OkStatus(); });
    return false;
  }));
  EXPECT_EQ(store_->membership().target, TargetId(3));
  metad_.With(be_away);
  ASSERT_OK(Join());
  EXPECT_EQ(member_->target(), TargetId(3));
}

TEST_F(MemberTest, ANewTargetThatCannotStoreItsIdDoesNotStart) {
  faults_.Fail(Call::kIndexWrite, EIO);
  member_.emplace(Member::Options{}, *store_, metad_, observations_, complaints_);
  EXPECT_THAT(member_->Join({}), FailsWith(EIO));
}

TEST_F(MemberTest, AnOrderIsReportedDoneOnlyOnceItIsDurable) {
  ASSERT_OK(Put(Key(1), "one"));
  ASSERT_OK(Put(Key(2), "two"));
  ASSERT_OK(Join());
  faults_.Hold(Call::kIndexWrite);
  Order(1);
  AwaitHeartbeats(5);  // They go on while the drive is stuck.
  EXPECT_FALSE(OrdersAreDone());
  faults_.Release(Call::kIndexWrite);
  ASSERT_TRUE(Eventually([&] { return OrdersAreDone(); }));
  EXPECT_FALSE(Has(Key(1)));
  EXPECT_EQ(LastReport().usage.used_bytes, kBlockSize);
  EXPECT_FALSE(LastReport().stopping);
  member_.reset();
  EXPECT_TRUE(LastReport().stopping);
}

TEST_F(MemberTest, DeletesNothingOnceMetadHasGoneBackEvenIfItCatchesUp) {
  ASSERT_OK(Put(Key(1), "one"));
  ASSERT_OK(Join());
  member_.reset();
  metad_.With([](auto& state) { state.position = 99; });
  Order(1);
  ASSERT_OK(Join());
  AwaitHeartbeats(5);
  EXPECT_EQ(LastReport().membership.journal_position, 100);
  EXPECT_THAT(LastReport().problems, ElementsAre(HasSubstr("went back in time")));

  metad_.With([](auto& state) { state.position = 200; });
  ASSERT_OK(Join());
  AwaitHeartbeats(5);
  EXPECT_TRUE(Has(Key(1)));
  EXPECT_FALSE(OrdersAreDone());
}

TEST_F(MemberTest, AnAnswerThatWasOvertakenIsNotTakenForGoingBack) {
  JournalGuard guard(*store_, complaints_);
  const Membership before = guard.membership();
  guard.Observe(before, 20);
  guard.Observe(before, 10);
  EXPECT_EQ(guard.membership(), (Membership{.journal_position = 20}));
}

class SweeperTest : public MemberTest {
 protected:
  void SetUp() override {
    ASSERT_OK(Open());
    for (uint64_t blob = 1; blob <= 5; ++blob) ASSERT_OK(Put(Key(blob), "bytes"));
    ASSERT_OK(Open());
    guard_.emplace(*store_, complaints_);
    sweeper_.emplace(SweepSchedule{.page_size = 2}, *store_, metad_, *guard_, now_);
    metad_.With([](auto& state) { state.orphans = {BlobId(2), BlobId(5), BlobId(6)}; });
  }

  void Advance(absl::Duration time) {
    for (const absl::Time end = now_ + time; now_ < end;) {
      now_ = std::min(end, sweeper_->Step(now_, {}));
    }
  }
  std::vector<size_t> TakePages() {
    return metad_.With([](auto& state) { return std::exchange(state.pages, {}); });
  }

  absl::Time now_ = absl::UnixEpoch();
  std::optional<JournalGuard> guard_;
  std::optional<Sweeper> sweeper_;
};

TEST_F(SweeperTest, ShowsEverythingInPagesAtABoundedRateAndAgainLater) {
  Advance(absl::Milliseconds(2050));
  EXPECT_THAT(TakePages(), ElementsAre(2));
  Advance(absl::Minutes(10));
  EXPECT_THAT(TakePages(), ElementsAre(2, 1));
  for (uint64_t blob = 1; blob <= 5; ++blob) EXPECT_EQ(Has(Key(blob)), blob != 2 && blob != 5);
  Advance(absl::Minutes(10));
  EXPECT_THAT(TakePages(), ElementsAre(2, 1));
}

TEST_F(SweeperTest, AWriteThatLandsAfterItsOrderIsFoundSoon) {
  Advance(absl::Minutes(1));
  ASSERT_OK(Delete(6));
  ASSERT_OK(Put(Key(6), "late"));
  ASSERT_OK(Put(Key(7), "its writer is about to time out"));
  Advance(absl::Seconds(15));
  EXPECT_FALSE(Has(Key(6)));
  EXPECT_TRUE(Has(Key(7)));
  metad_.With([](auto& state) { state.orphans.insert(BlobId(7)); });
  Advance(absl::Seconds(45));
  EXPECT_FALSE(Has(Key(7)));
}

TEST_F(SweeperTest, AnErrorDeletesNothingAndIsTriedAgain) {
  metad_.With([](auto& state) { state.sweep_error = Error(EIO); });
  Advance(absl::Minutes(1));
  EXPECT_TRUE(Has(Key(2)));
  EXPECT_LE(TakePages().size(), 30);
  metad_.With([](auto& state) { state.sweep_error = absl::OkStatus(); });
  Advance(absl::Seconds(5));
  EXPECT_FALSE(Has(Key(2)));
}

TEST_F(SweeperTest, AMetadThatWentBackNamesOrphansInVain) {
  guard_->Observe({}, 101);
  Advance(absl::Minutes(1));
  EXPECT_THAT(TakePages(), ElementsAre(2));
  EXPECT_TRUE(Has(Key(2)));
}

}  // namespace
}  // namespace millrace::stored
