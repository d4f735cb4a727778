#include "metad/targets/target_fixture.h"

namespace millrace::metad {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::SizeIs;

TEST_F(TargetsTest, StrangersAreRefused) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"cluster: 'other'", "another cluster"},
      {"min_protocol: 8 max_protocol: 9", "upgrade"},
      {"target: 9", "never registered"},
      {"drive: 'second'", "another drive"},
      {"address { provider: 'verbs' }", "--provider"}};
  for (const auto& [change, words] : cases) {
    Report(1, change);
    EXPECT_THAT(reply_.error().message(), HasSubstr(words));
  }
  EXPECT_EQ(metad_.Status().health(), proto::ClusterStatus::OK);
}

TEST_F(TargetsTest, ATargetKeepsItsIdThroughAPowerCutEvenIfItNeverHeardIt) {
  proto::Heartbeat first = TestMetad::HeartbeatOf(77);
  first.clear_target();
  EXPECT_EQ(metad_.Send(first).target(), 4U);
  metad_.CutPower();
  EXPECT_THAT(metad_.Status().targets(), SizeIs(4));
  EXPECT_EQ(metad_.Send(first).target(), 4U);
}

TEST_F(TargetsTest, AfterARestartTargetsAreUpUntilOverdueAndClientsAreTold) {
  metad_.Restart();
  ASSERT_EQ(client_.Reconnect(), 0);
  metad_.Pass(TargetTable::kOverdue - absl::Seconds(1));
  EXPECT_EQ(TryAllocate(3), 0);
  EXPECT_THAT(client_.Renew().targets(), IsEmpty());
  Report(1, "");
  Report(2, "");
  metad_.Pass(absl::Seconds(1));
  EXPECT_EQ(TryAllocate(3), EAGAIN);
  EXPECT_THAT(client_.Allocate().targets(), testing::Not(Contains(3)));
  EXPECT_FALSE(client_.Renew().targets(2).up());
  EXPECT_THAT(metad_.Status().problems(), ElementsAre(HasSubstr("is down")));
}

TEST_F(TargetsTest, AllocationSaysWhyItCannot) {
  EXPECT_THAT(
      FromProto(client_.Call(Parse("allocate { layout { copies: 4 chunk_size: 65536 } }")).error()),
      FailsSaying(ENOSPC, "too few targets"));
  EXPECT_EQ(TryAllocate(2, "unreachable: [1, 2]"), EAGAIN);
  EXPECT_EQ(TryAllocate(2, "full: [1, 2]"), ENOSPC);
  client_.AppendBlob(file_, 3 * kChunk);
  Report(1, "used_bytes: 1073741824");
  Report(2, "used_bytes: 1073741824");
  EXPECT_THAT(metad_.Status().problems(), ElementsAre(HasSubstr("is full")));
  EXPECT_EQ(client_.Do("get_space {}").space().used_bytes(), 2 * kGiB);
  EXPECT_EQ(TryAllocate(2), ENOSPC);

  client_.Do("remove { directory: 1 name: 'f' }");
  EXPECT_EQ(TryAllocate(2), EINPROGRESS);
  client_.Renew({file_});
  EXPECT_EQ(TryAllocate(2), EINPROGRESS) << "that list may be older than the unlink";
  client_.Renew({file_});
  EXPECT_EQ(TryAllocate(2), ENOSPC);
  client_.Renew();
  metad_.ReclaimAll();
  EXPECT_EQ(TryAllocate(2), EINPROGRESS);
  EXPECT_THAT(TakeOrders(1), SizeIs(1));
  EXPECT_EQ(TryAllocate(2), 0);
}

}  // namespace
}  // namespace millrace::metad
