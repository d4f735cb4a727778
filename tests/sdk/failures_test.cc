// What clients do when daemons go away, replies are lost, space runs out, or they are cut off.

#include <atomic>
#include <future>

#include "tests/sdk/tapped_client.h"

namespace millrace {
namespace {

using FailureTest = ClusterTest;
using proto::FileLock;

absl::Status SetLock(const TappedClient& client, client::Handle& file, FileLock::Type type,
                     bool wait = false, uint64_t begin = 0, uint64_t end = UINT64_MAX) {
  FileLock lock;
  lock.set_type(type);
  lock.set_owner(1);
  lock.set_begin(begin);
  lock.set_end(end);
  client::Context context = client.NewContext();
  return file.SetLock(context, lock, wait);
}

// Returns once metad has had every chance to free what nobody holds: it has freed a newer file.
void AwaitReclaim(const TestCluster& cluster, const Client& client) {
  const uint64_t before = cluster.UsedBytes();
  ASSERT_OK(WriteFile(client, "/marker", Noise(9, kMiB)));
  ASSERT_OK(client.Unlink("/marker"));
  ASSERT_TRUE(Eventually([&] { return cluster.UsedBytes() <= before; }));
}

TEST_F(FailureTest, AChangeWhoseReplyIsLostTakesEffectOnce) {
  TappedClient writer(cluster_);
  writer.LoseReplyTo(proto::Request::kCreate);
  ASSERT_OK_AND_ASSIGN(const HandlePtr file, writer.Open("/log", O_RDWR | O_CREAT));
  EXPECT_EQ(writer.calls(proto::Request::kCreate), 2);

  std::string log;
  for (const size_t size : {10, 100'000}) {
    log += Noise(size, size);
    writer.LoseReplyTo(proto::Request::kCommit);
    ASSERT_OK(writer.Write(*file, std::nullopt, Noise(size, size)));
    ASSERT_OK(writer.Flush(*file));
  }
  EXPECT_EQ(writer.calls(proto::Request::kCommit), 4);
  EXPECT_TRUE(Holds(writer.Read(*file, 0, kMiB), log));
  EXPECT_TRUE(Holds(ReadFile(client_, "/log"), log));
}

TEST_F(FailureTest, CallsWaitForMetadAndBufferedWritesSurviveItsRestart) {
  const std::string bytes = Noise(1, 3 * kMiB);
  ASSERT_OK_AND_ASSIGN(File file, client_.Open("/f", O_WRONLY | O_CREAT));
  ASSERT_OK(file.Write(0, bytes));
  const Client brief = cluster_.Connect({.timeout = absl::Milliseconds(200)});
  cluster_.StopMetad();
  auto closed = std::async(std::launch::async, [&] { return file.Close(); });
  EXPECT_THAT(brief.Stat("/f"), FailsSaying(EIO, "metad"));
  cluster_.StartMetad();
  EXPECT_OK(closed.get());
  EXPECT_TRUE(Holds(ReadFile(cluster_.Connect(), "/f"), bytes));
}

TEST_F(FailureTest, ReadsAndWritesGoOnWithoutATarget) {
  const std::string bytes = Noise(1, 12 * kMiB);
  ASSERT_OK(WriteFile(client_, "/old", bytes));
  ASSERT_OK_AND_ASSIGN(File file, client_.Open("/new", O_WRONLY | O_CREAT));
  ASSERT_OK(file.Write(0, std::span(bytes).first(5 * kMiB)));
  cluster_.StopTarget(0);
  ASSERT_OK(file.Write(5 * kMiB, std::span(bytes).subspan(5 * kMiB)));
  ASSERT_OK(file.Close());
  EXPECT_TRUE(Holds(ReadFile(client_, "/old"), bytes));

  cluster_.StartTarget(0);
  cluster_.StopTarget(1);
  EXPECT_TRUE(Holds(ReadFile(cluster_.Connect(), "/new"), bytes));
}

class OneTargetTest : public ClusterTest {
 protected:
  OneTargetTest() : ClusterTest({.targets = 1, .copies = 1, .capacity_bytes = 16 * kMiB}) {}
};

TEST_F(OneTargetTest, WithNoCopyInReachAReadWaitsIsInterruptedOrGivesEio) {
  const std::string bytes = Noise(1, 100'000);
  ASSERT_OK(WriteFile(client_, "/f", bytes));
  std::atomic<bool> interrupt = false;
  const Client impatient = cluster_.Connect({.interrupted = [&] { return interrupt.load(); }});
  const Client brief = cluster_.Connect({.timeout = absl::Seconds(1)});
  cluster_.StopTarget(0);

  auto waiting = std::async(std::launch::async, [&] { return ReadFile(client_, "/f"); });
  interrupt = true;
  EXPECT_THAT(ReadFile(impatient, "/f"), FailsWith(EINTR));
  EXPECT_THAT(ReadFile(brief, "/f"), FailsSaying(EIO, "gave up"));
  EXPECT_THAT(brief.ReadMany(std::vector<ReadRequest>(100, {"/f"})), testing::Each(FailsWith(EIO)));
  cluster_.StartTarget(0);
  EXPECT_TRUE(Holds(waiting.get(), bytes));
}

TEST_F(OneTargetTest, ALostWriteIsReportedByEveryLaterCallOnTheFile) {
  const Client brief = cluster_.Connect({.timeout = absl::Seconds(1)});
  ASSERT_OK(WriteFile(client_, "/f", "old"));
  ASSERT_OK_AND_ASSIGN(File file, brief.Open("/f", O_RDWR));
  cluster_.StopTarget(0);
  file.Write(0, Noise(1, 100'000)).IgnoreError();  // It may fail already.
  EXPECT_THAT(file.Flush(), FailsWith(EIO));
  cluster_.StartTarget(0);
  EXPECT_THAT(file.Write(0, std::string_view("x")), FailsWith(EIO));
  EXPECT_THAT(file.Sync(), FailsWith(EIO));
  EXPECT_THAT(file.Close(), FailsWith(EIO));
  EXPECT_TRUE(Holds(ReadFile(client_, "/f"), "old"));
}

TEST_F(OneTargetTest, AFullClusterGivesEnospcKeepsAPrefixAndCanBeEmptied) {
  const std::string bytes = Noise(1, 24 * kMiB);
  EXPECT_THAT(WriteFile(client_, "/big", bytes), FailsWith(ENOSPC));
  ASSERT_OK_AND_ASSIGN(const std::string kept, ReadFile(client_, "/big"));
  EXPECT_GE(kept.size(), 8 * kMiB);
  EXPECT_TRUE(bytes.starts_with(kept));

  ASSERT_OK(client_.Unlink("/big"));
  EXPECT_OK(WriteFile(client_, "/next", bytes.substr(0, 8 * kMiB)));
}

TEST_F(OneTargetTest, AFileWhoseWritesWereLostReplacesNoOther) {
  ASSERT_OK(WriteFile(client_, "/checkpoint", "good"));
  ASSERT_OK_AND_ASSIGN(File draft, client_.Open("/draft", O_WRONLY | O_CREAT));
  draft.Write(0, Noise(1, 24 * kMiB)).IgnoreError();  // It may not know yet.
  EXPECT_THAT(client_.Rename("/draft", "/checkpoint"), FailsWith(ENOSPC));
  EXPECT_THAT(draft.Close(), FailsWith(ENOSPC));
  EXPECT_TRUE(Holds(ReadFile(client_, "/checkpoint"), "good"));
}

TEST_F(FailureTest, AnUnlinkedFileLivesUntilItIsClosedEvenAcrossARestartOfMetad) {
  const std::string bytes = Noise(1, kMiB);
  ASSERT_OK(WriteFile(client_, "/f", bytes));
  const Client holder = cluster_.Connect();
  ASSERT_OK(holder.Stat("/f"));
  ASSERT_OK_AND_ASSIGN(File file, holder.Open("/f", O_RDWR));  // metad does not hear of this.
  ASSERT_OK(client_.Unlink("/f"));
  AwaitReclaim(cluster_, client_);
  EXPECT_EQ(file.Stat().value().links, 0);

  cluster_.StopMetad();
  cluster_.StartMetad();
  AwaitReclaim(cluster_, client_);
  ASSERT_OK(file.Write(kMiB, bytes));
  EXPECT_TRUE(Holds(ReadAt(file, 0, 3 * kMiB), bytes + bytes));
  ASSERT_OK(file.Close());
  EXPECT_TRUE(Eventually([&] { return cluster_.UsedBytes() == 0; }));
}

class LockTest : public ClusterTest {
 protected:
  using ClusterTest::ClusterTest;

  void SetUp() override {
    ASSERT_OK_AND_ASSIGN(held_, holder_.Open("/f", O_RDWR | O_CREAT));
    ASSERT_OK_AND_ASSIGN(wanted_, rival_.Open("/f", O_RDWR));
    ASSERT_OK(SetLock(holder_, *held_, FileLock::EXCLUSIVE, false, 0, 100));
  }

  // Returns once metad has been asked.
  std::future<absl::Status> StartWaiting() {
    const size_t before = rival_.calls(proto::Request::kLock);
    auto waiting = std::async(std::launch::async, [this] {
      return SetLock(rival_, *wanted_, FileLock::EXCLUSIVE, /*wait=*/true);
    });
    EXPECT_TRUE(Eventually([&] { return rival_.calls(proto::Request::kLock) > before; }));
    return waiting;
  }

  std::atomic<bool> interrupt_ = false;
  TappedClient holder_{cluster_};
  TappedClient rival_{cluster_, {.interrupted = [this] { return interrupt_.load(); }}};
  HandlePtr held_;
  HandlePtr wanted_;
};

TEST_F(LockTest, AWaiterGetsTheLockWithWhatWasWrittenUnderIt) {
  EXPECT_THAT(SetLock(rival_, *wanted_, FileLock::SHARED, false, 99, 200), FailsWith(EAGAIN));
  EXPECT_OK(SetLock(rival_, *wanted_, FileLock::EXCLUSIVE, false, 100, 200));
  auto waiting = StartWaiting();
  EXPECT_OK(holder_.Write(*held_, 0, "under the lock"));
  EXPECT_OK(SetLock(holder_, *held_, FileLock::UNLOCK));
  EXPECT_OK(waiting.get());
  EXPECT_TRUE(Holds(rival_.Read(*wanted_, 0, 100), "under the lock"));
}

TEST_F(LockTest, AnInterruptedWaitLeavesNothingBehind) {
  auto waiting = StartWaiting();
  interrupt_ = true;
  EXPECT_THAT(waiting.get(), FailsWith(EINTR));
  interrupt_ = false;
  EXPECT_OK(SetLock(holder_, *held_, FileLock::UNLOCK));
  EXPECT_OK(SetLock(holder_, *held_, FileLock::EXCLUSIVE));
}

TEST_F(LockTest, LocksAndWaitsSurviveARestartOfMetadAndALockGoesWithItsHandle) {
  auto waiting = StartWaiting();
  cluster_.StopMetad();
  cluster_.StartMetad();
  TappedClient third(cluster_);
  EXPECT_THAT(SetLock(third, *third.Open("/f", O_RDWR).value(), FileLock::SHARED),
              FailsWith(EAGAIN));
  EXPECT_OK(holder_.Write(*held_, 0, "still mine"));
  held_.reset();
  EXPECT_OK(waiting.get());
  EXPECT_TRUE(Holds(rival_.Read(*wanted_, 0, 100), "still mine"));
}

class CutOffTest : public LockTest {
 protected:
  CutOffTest()
      : LockTest(
            TestCluster::Options{.lease = absl::Seconds(1), .client_timeout = absl::Seconds(4)}) {}
  void TearDown() override { holder_.SetCutOff(false); }
};

TEST_F(CutOffTest, AClientThatComesBackCannotWriteUnderTheLockThatItLost) {
  holder_.SetCutOff(true);
  ASSERT_OK(holder_.Write(*held_, 0, "stale"));
  ASSERT_OK(StartWaiting().get());
  ASSERT_OK(rival_.Write(*wanted_, 0, "fresh"));
  ASSERT_OK(rival_.Flush(*wanted_));

  holder_.SetCutOff(false);
  EXPECT_THAT(holder_.Flush(*held_), FailsWith(EIO));
  EXPECT_THAT(holder_.Write(*held_, 0, "stale"), FailsWith(EIO));
  EXPECT_THAT(holder_.Read(*held_, 0, 5), FailsWith(EIO));
  EXPECT_THAT(SetLock(holder_, *held_, FileLock::EXCLUSIVE), FailsWith(EIO));
  ASSERT_OK_AND_ASSIGN(held_, holder_.Open("/f", O_RDWR));
  EXPECT_TRUE(Holds(holder_.Read(*held_, 0, 100), "fresh"));
  EXPECT_THAT(SetLock(holder_, *held_, FileLock::SHARED), FailsWith(EAGAIN));
  EXPECT_OK(holder_.Write(*held_, 5, Noise(1, 100'000)));
  EXPECT_OK(holder_.Flush(*held_));
}

TEST_F(CutOffTest, ATruncationThatWaitedDoesNotOutlastItsLock) {
  client::Context context = holder_.NewContext();
  ASSERT_OK(held_->Fence(context));
  holder_.SetCutOff(true);
  ASSERT_OK(StartWaiting().get());
  ASSERT_OK(rival_.Write(*wanted_, 0, "fresh"));
  ASSERT_OK(rival_.Flush(*wanted_));

  holder_.SetCutOff(false);
  proto::SetAttr truncate;
  truncate.set_inode(held_->inode().value());
  truncate.set_size(0);
  EXPECT_THAT(holder_.files().SetAttr(context, truncate), FailsWith(EIO));
  EXPECT_TRUE(Holds(ReadFile(client_, "/f"), "fresh"));
}

TEST_F(CutOffTest, ASilentClientsLeaseRunsOutAndTheChunksThatItNeverCommittedAreFreed) {
  holder_.Hold(proto::ChunkRequest::kWrite);
  EXPECT_OK(holder_.Write(*held_, 0, Noise(1, 2 * kMiB)));
  holder_.SetCutOff(true);
  holder_.Release();
  EXPECT_TRUE(Eventually([&] { return cluster_.UsedBytes() >= 4 * kMiB; }));

  ASSERT_OK(client_.Rename("/f", "/g"));
  EXPECT_EQ(holder_.files().cache().Find(held_->inode()), nullptr);
  EXPECT_TRUE(Eventually([&] { return cluster_.UsedBytes() == 0; }));
  EXPECT_TRUE(Holds(ReadFile(client_, "/g"), ""));
}

}  // namespace
}  // namespace millrace
