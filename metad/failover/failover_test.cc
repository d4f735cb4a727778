// What clients see of a shared journal.

#include <future>

#include "metad/failover/failover_fixture.h"
#include "metad/testing/test_client.h"

namespace millrace::metad {
namespace {

TEST_F(FailoverTest, NoClientHearsOfAChangeBeforeEtcdHasIt) {
  TestMetad metad(std::move(leader_), "etcd");
  TestClient writer(metad);
  TestClient reader(metad);
  writer.MakeFile(1, "first");  // This one waits for a range of ids.
  std::promise<void> release;
  a_.etcd.on_swap = [&, released = release.get_future().share()](const TxnRequest& txn) {
    released.wait();
    return a_.etcd.Pass(txn);
  };
  const uint64_t create = writer.Start(Parse("create { directory: 1 name: 'f' mode: 0100644 }"));
  const uint64_t lookup = reader.Start(Parse("lookup { directory: 1 name: 'f' }"));
  EXPECT_FALSE(writer.IsAnswered(create));
  EXPECT_FALSE(reader.IsAnswered(lookup));
  release.set_value();
  EXPECT_EQ(reader.Await(lookup).node().attr().inode(), writer.Await(create).node().attr().inode());
}

TEST_F(FailoverTest, ALeaderWhoseTermIsOverAnswersAndRenewsNothing) {
  TestMetad metad(std::move(leader_), "etcd");
  TestClient reader(metad);
  TestClient renewer(metad);
  a_.clock.Advance(kTenure);
  const int messages = reader.messages + renewer.messages;
  reader.Start(Parse("get_attr { inode: 1 }"));
  renewer.Send(Parse<proto::ClientMessage>("renew {}"));
  EXPECT_TRUE(reader.IsClosed() && renewer.IsClosed());
  EXPECT_EQ(reader.messages + renewer.messages, messages);
}

TEST_F(FailoverTest, ANewLeaderChangesNothingWhileAnEarlierClientMayTrustItsCache) {
  TestMetad first(std::move(leader_), "etcd");
  const TestClient silent(first);
  TestMetad second(b_.TakeOver(), "etcd");
  TestClient writer(second);
  const uint64_t create = writer.Start(Parse("create { directory: 1 name: 'f' mode: 0100644 }"));
  second.Pass(TestMetad::kLease - absl::Milliseconds(1));
  ASSERT_OK(second.core().tables().store.syncer().SyncNow());
  EXPECT_EQ(second.Status().inodes(), 1);
  second.Pass(absl::Seconds(1));
  EXPECT_FALSE(writer.Await(create).has_error());
}

}  // namespace
}  // namespace millrace::metad
