#include "stored/serve/handler.h"

#include <poll.h>
#include <rocksdb/db.h>

#include <random>

#include "absl/log/check.h"
#include "common/checksum.h"
#include "proto/chunks.pb.h"
#include "stored/testing/store_fixture.h"

namespace millrace::stored {
namespace {

using testing::ElementsAre;

// A worker that runs on the test's thread.
class ManualWorker final : public fabric::Worker {
 public:
  void Post(absl::AnyInvocable<void() &&> task) override {
    const std::scoped_lock lock(mutex_);
    tasks_.push_back(std::move(task));
  }
  void Watch(int fd, absl::AnyInvocable<void()> ready) override {
    watched_ = {.fd = fd, .events = POLLIN};
    ready_ = std::move(ready);
  }
  void Turn() {
    std::unique_lock lock(mutex_);
    auto tasks = std::exchange(tasks_, {});
    lock.unlock();
    for (auto& task : tasks) std::move(task)();
    if (poll(&watched_, 1, tasks.empty() ? 1 : 0) > 0) ready_();
  }

 private:
  pollfd watched_{};
  absl::AnyInvocable<void()> ready_;
  std::mutex mutex_;
  std::vector<absl::AnyInvocable<void() &&>> tasks_;  // Guarded by mutex_.
};

// The caller's side of a call.
struct Conversation {
  std::string request;
  std::string data;
  absl::Status pull_outcome;
  std::optional<proto::ChunkReply> reply;
  size_t transfers = 0;
};

class FakeExchange final : public fabric::Exchange {
 public:
  FakeExchange(Conversation& call, ManualWorker& worker) : call_(call), worker_(worker) {}

  std::string_view request() const override { return call_.request; }
  size_t data_size() const override { return call_.data.size(); }

  void Pull(std::vector<Transfer> transfers,
            absl::AnyInvocable<void(absl::Status) &&> done) override {
    for (const Transfer& transfer : transfers) {
      std::ranges::copy(Remote(transfer), transfer.local.bytes().begin());
    }
    worker_.Post([this, done = std::move(done)]() mutable { std::move(done)(call_.pull_outcome); });
  }

  void Reply(std::string reply, std::vector<Transfer> transfers) override {
    for (const Transfer& transfer : transfers) {
      std::ranges::copy(transfer.local.bytes(), Remote(transfer).begin());
    }
    call_.transfers = transfers.size();
    EXPECT_FALSE(call_.reply.has_value());
    EXPECT_LE(reply.size(), fabric::kMaxMessageSize);
    EXPECT_TRUE(call_.reply.emplace().ParseFromString(reply));
  }

 private:
  std::span<char> Remote(const Transfer& transfer) const {
    CHECK_LE(transfer.remote_offset + transfer.local.length, call_.data.size());
    CHECK_LE(transfer.local.offset + transfer.local.length, transfer.local.buffer->size());
    return std::span(call_.data).subspan(transfer.remote_offset, transfer.local.length);
  }

  Conversation& call_;
  ManualWorker& worker_;
};

struct Range {
  uint64_t blob = 0;
  uint32_t offset = 0;
  uint32_t length = 0;
};

class HandlerTest : public StoreFixture {
 protected:
  static constexpr uint32_t kLength = (4 * kFrameSize) + 100;
  static constexpr uint32_t kPadded = 5 * kFrameSize;

  void SetUp() override { Start(); }
  void TearDown() override {
    handler_.reset();
    Close();
  }

  void Start() {
    ASSERT_OK(Open());
    service_.emplace(Service{.identity = {.cluster = "ours", .target = TargetId(7)},
                             .store = *store_,
                             .cache = cache_,
                             .complaints = complaints_,
                             .observations = observations_,
                             .allocate = NewAlignedBuffer});
    handler_ = MakeHandler(*service_, worker_);
  }

  static std::string BytesOf(uint64_t blob) { return Noise(blob, kLength); }

  static proto::ChunkRequest Addressed() {
    proto::ChunkRequest request;
    request.set_protocol(kMaxProtocol);
    request.set_cluster("ours");
    request.set_target(7);
    return request;
  }

  static proto::ChunkRequest WriteOf(const std::vector<uint64_t>& blobs, std::string& data) {
    proto::ChunkRequest request = Addressed();
    for (const uint64_t blob : blobs) {
      data.resize(RoundUp(data.size(), kFrameSize), '!');
      data += BytesOf(blob);
      proto::NewChunk& chunk = *request.mutable_write()->add_chunks();
      chunk.set_blob(blob);
      chunk.set_generation(1);
      chunk.set_length(kLength);
      chunk.set_blob_offset(kMiB);
      for (const uint32_t sum : FrameChecksums(BlobId(blob), kMiB, BytesOf(blob))) {
        chunk.add_checksums(sum);
      }
    }
    return request;
  }

  static proto::ChunkRequest ReadOf(const std::vector<Range>& ranges, std::string& data) {
    proto::ChunkRequest request = Addressed();
    for (const Range& range : ranges) {
      data.resize(RoundUp(data.size(), kFrameSize) + range.length, '.');
      proto::ChunkRange& entry = *request.mutable_read()->add_ranges();
      entry.set_blob(range.blob);
      entry.set_offset(range.offset);
      entry.set_length(range.length);
    }
    return request;
  }

  // Returns the reply's errno, and leaves the rest in call_ and reply_.
  int Converse(Conversation call) {
    call_ = std::move(call);
    handler_->Handle(std::make_unique<FakeExchange>(call_, worker_));
    handler_->Flush();
    while (!call_.reply) worker_.Turn();
    reply_ = *call_.reply;
    return reply_.error().code();
  }
  int Send(const proto::ChunkRequest& request, std::string data = {}) {
    return Converse({.request = request.SerializeAsString(), .data = std::move(data)});
  }
  int Write(const std::vector<uint64_t>& blobs) {
    std::string data;
    const proto::ChunkRequest request = WriteOf(blobs, data);
    return Send(request, data);
  }
  std::vector<int> Read(const std::vector<Range>& ranges) {
    std::string data;
    const proto::ChunkRequest request = ReadOf(ranges, data);
    EXPECT_EQ(Send(request, data), 0);
    return {reply_.range_errors().begin(), reply_.range_errors().end()};
  }

  ManualWorker worker_;
  Cache cache_{4 * kPadded};
  Observations observations_;
  std::optional<Service> service_;
  std::unique_ptr<fabric::Handler> handler_;
  Conversation call_;
  proto::ChunkReply reply_;
};

TEST_F(HandlerTest, NeighboursAreReadAndSentAsOneInAnyOrder) {
  ASSERT_EQ(Write({1, 2, 3}), 0);
  EXPECT_THAT(Read({{3, 0, kLength}, {1, 0, kLength}, {2, 0, kLength}}), ElementsAre(0, 0, 0));
  const std::string padding(kPadded - kLength, '\0');
  EXPECT_TRUE(call_.data == BytesOf(3) + padding + BytesOf(1) + padding + BytesOf(2));
  EXPECT_EQ(faults_.Count(Call::kRead), 1);
  EXPECT_EQ(call_.transfers, 1);
}

TEST_F(HandlerTest, AFailedRangeKeepsItsPlaceAndHasNoChecksums) {
  ASSERT_EQ(Write({1}), 0);
  EXPECT_THAT(Read({{2, 0, kFrameSize},
                    {1, 0, 100},
                    {1, 4 * kFrameSize, kFrameSize},
                    {1, UINT32_MAX - kFrameSize + 1, kFrameSize},
                    {1, kFrameSize, kFrameSize}}),
              ElementsAre(ENOENT, ERANGE, ERANGE, ERANGE, 0));
  const std::string frame = BytesOf(1).substr(kFrameSize, kFrameSize);
  EXPECT_TRUE(call_.data == std::string(size_t{4} * kFrameSize, '.') + frame);
  EXPECT_THAT(reply_.checksums(), ElementsAre(FrameChecksum(BlobId(1), kMiB + kFrameSize, frame)));
}

TEST_F(HandlerTest, ACheckVerifiesTheDriveAndSendsNothing) {
  ASSERT_EQ(Write({1, 2}), 0);
  for (int i = 0; i < 3; ++i) Read({{1, 0, kLength}});  // The cache has it now.
  simulated_.FlipByte(ContainerId(1), 5);
  EXPECT_TRUE(observations_.Take().served_clients);
  std::string unsent;
  proto::ChunkRequest request = ReadOf({{1, 0, kLength}, {2, 0, kLength}, {3, 0, kLength}}, unsent);
  request.mutable_read()->set_check_only(true);
  request.set_background(true);
  ASSERT_EQ(Send(request), 0);
  EXPECT_THAT(reply_.range_errors(), ElementsAre(EBADMSG, 0, ENOENT));
  EXPECT_EQ(call_.transfers, 0);
  EXPECT_FALSE(observations_.Take().served_clients);
}

TEST_F(HandlerTest, LostBlocksFailOnlyTheirOwnRanges) {
  ASSERT_EQ(Write({1, 2}), 0);
  ASSERT_OK(simulated_.Truncate(ContainerId(1), kPadded + kFrameSize));
  EXPECT_THAT(Read({{1, 0, kLength}, {2, 0, kLength}}), ElementsAre(0, EIO));
  EXPECT_TRUE(call_.data.starts_with(BytesOf(1)));
  ASSERT_OK(simulated_.Remove(ContainerId(1)));
  EXPECT_THAT(Read({{1, 0, kLength}}), ElementsAre(EIO));
}

TEST_F(HandlerTest, ADamagedRecordGivesEioAndIsNeverPunched) {
  ASSERT_EQ(Write({1, 2}), 0);
  TearDown();
  std::unique_ptr<rocksdb::DB> db;
  ASSERT_TRUE(rocksdb::DB::Open({}, index_path_, &db).ok());
  ASSERT_TRUE(db->Put({}, std::string("k\0\0\0\0\0\0\0\1\0\0\0\0", 13), "\x10\x05").ok());
  db.reset();
  Start();
  EXPECT_THAT(Read({{1, 0, kLength}, {2, 0, kLength}}), ElementsAre(EIO, 0));
  EXPECT_EQ(Write({1}), EIO);
  EXPECT_OK(Delete(1));
  EXPECT_EQ(faults_.Count(Call::kPunch), 0);
  EXPECT_THAT(complaints_.problems(), ElementsAre(testing::HasSubstr("blob 1 is damaged")));
}

TEST_F(HandlerTest, ARefusedWriteStoresNothingAndKeepsNoRoom) {
  TearDown();
  options_.capacity_bytes = uint64_t{3} * kPadded;
  Start();
  std::string data;
  proto::ChunkRequest request = WriteOf({1, 2}, data);
  EXPECT_EQ(Converse({request.SerializeAsString(), data, Error(ETIMEDOUT)}), ETIMEDOUT);
  data.back() ^= 1;
  EXPECT_EQ(Send(request, data), EBADMSG);
  ASSERT_OK(Put(Key(2), "other bytes"));
  EXPECT_EQ(Write({1, 2}), EEXIST);
  EXPECT_FALSE(Has(Key(1)));
  EXPECT_EQ(Write({3, 4, 5}), ENOSPC);
  EXPECT_EQ(Write({3, 4}), 0);
}

TEST_F(HandlerTest, TheCacheAdmitsOnRepeatAndForgetsTheDeleted) {
  ASSERT_EQ(Write({1}), 0);
  Read({{1, 0, kLength}});
  EXPECT_EQ(cache_.size_bytes(), 0);
  Read({{1, 0, kLength}});
  EXPECT_THAT(Read({{1, kFrameSize, kLength - kFrameSize}}), ElementsAre(0));
  EXPECT_TRUE(call_.data == BytesOf(1).substr(kFrameSize));
  EXPECT_EQ(faults_.Count(Call::kRead), 2);

  ASSERT_OK(Delete(1));
  EXPECT_THAT(Read({{1, 0, kLength}}), ElementsAre(ENOENT));
  ASSERT_OK(Put(Key(1), BytesOf(9)));
  Read({{1, 0, kLength}});
  EXPECT_TRUE(call_.data == BytesOf(9));
}

TEST_F(HandlerTest, TheCacheIgnoresScansAndKeepsToItsBound) {
  ASSERT_EQ(Write({1, 2, 3, 4, 5, 6, 7, 8}), 0);
  for (uint64_t i = 0; i < 24; ++i) Read({{1 + (i % 8), 0, kLength}});
  EXPECT_EQ(cache_.size_bytes(), 0);
  for (uint64_t i = 0; i < 16; ++i) Read({{1 + (i / 2), 0, kLength}});
  EXPECT_EQ(cache_.size_bytes(), 4 * kPadded);
}

TEST_F(HandlerTest, TheCacheKeepsNoRottenBytes) {
  ASSERT_EQ(Write({1}), 0);
  simulated_.FlipByte(ContainerId(1), kLength - 1);
  for (int i = 0; i < 3; ++i) Read({{1, 0, kLength}});
  EXPECT_EQ(cache_.size_bytes(), 0);
}

TEST_F(HandlerTest, RefusesWhatIsMisaddressedOrMalformed) {
  std::string data;
  const auto changed = [&](const std::function<void(proto::ChunkRequest&)>& change) {
    data.clear();
    proto::ChunkRequest request = WriteOf({1, 2}, data);
    change(request);
    return Send(request, data);
  };
  const auto first = [](auto& request) { return request.mutable_write()->mutable_chunks(0); };
  EXPECT_EQ(changed([](auto& r) { r.set_protocol(kMaxProtocol + 1); }), EPROTONOSUPPORT);
  EXPECT_EQ(changed([](auto& r) { r.set_cluster("theirs"); }), ENXIO);
  EXPECT_EQ(changed([](auto& r) { r.set_target(8); }), ENXIO);
  EXPECT_EQ(changed([](auto& r) { r.clear_write(); }), EINVAL);
  EXPECT_EQ(changed([](auto& r) { r.mutable_read(); }), EINVAL);
  EXPECT_EQ(changed([&](auto& /*r*/) { data.pop_back(); }), EINVAL);
  EXPECT_EQ(changed([&](auto& r) { first(r)->set_blob(2); }), EINVAL);
  EXPECT_EQ(changed([&](auto& r) { first(r)->set_generation(0); }), EINVAL);
  EXPECT_EQ(changed([&](auto& r) { first(r)->set_length(UINT32_MAX); }), EINVAL);
  EXPECT_EQ(changed([&](auto& r) { first(r)->set_blob_offset(-uint64_t{kFrameSize}); }), EINVAL);
  EXPECT_EQ(changed([&](auto& r) { first(r)->add_checksums(0); }), EINVAL);
  EXPECT_EQ(changed([](auto& r) { r.mutable_ping(); }), 0);
  EXPECT_EQ(Send(ReadOf({{1, 1, 10}}, data), std::string(kMiB, '.')), EINVAL);
  EXPECT_EQ(Send(ReadOf(std::vector<Range>(kMaxRequestRanges + 1, {1, 0, 1}), data),
                 std::string(kMaxRequestBytes, '.')),
            EINVAL);
  EXPECT_EQ(used_bytes(), 0);
}

TEST_F(HandlerTest, SurvivesMutatedRequests) {
  ASSERT_EQ(Write({1, 2, 3}), 0);
  std::mt19937_64 random(1);
  std::map<int, int> outcomes;
  for (int round = 0; round < 4000; ++round) {
    Conversation call;
    const uint64_t blob = 1 + (random() % 3);
    call.request = (round % 2 == 0 ? WriteOf({blob, 4 + (random() % 9)}, call.data)
                                   : ReadOf({{blob, 0, kLength}, {2, 8192, 4096}}, call.data))
                       .SerializeAsString();
    for (uint64_t edits = 1 + (random() % 3); edits > 0; --edits) {
      const size_t at = random() % call.request.size();
      const uint64_t kind = random() % 8;
      if (kind < 5) call.request[at] = static_cast<char>(random());
      if (kind == 5) call.request.insert(at, random() % 9, '\xff');
      if (kind == 6) call.request.resize(at + 1);
      if (kind == 7) call.data.resize(random() % 65536);
    }
    ++outcomes[Converse(std::move(call))];
  }
  for (const int code : {0, EINVAL, EBADMSG, ENXIO}) EXPECT_GT(outcomes[code], 0) << code;
  for (uint64_t blob = 1; blob <= 3; ++blob) EXPECT_THAT(Get(Key(blob)), Holds(BytesOf(blob)));
}

}  // namespace
}  // namespace millrace::stored
