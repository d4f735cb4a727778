// What files hold: reads, writes, the memory that they take, and compaction.

#include <future>
#include <random>
#include <thread>

#include "client/admin/administrator.h"
#include "tests/sdk/tapped_client.h"

namespace millrace {
namespace {

using ContentsTest = ClusterTest;
using proto::ChunkRequest;

// Changes a file at random, and a string in the same way.
class Exerciser {
 public:
  static constexpr size_t kSpan = kMiB;

  Exerciser(TappedClient& client, client::Handle& file, uint64_t seed)
      : client_(client), file_(file), random_(seed) {}

  const std::string& model() const { return model_; }
  size_t Below(size_t limit) { return random_() % limit; }
  size_t Length() { return 1 + (Below(kSpan / 4) >> Below(16)); }

  absl::Status Change() {
    client::Context context = client_.NewContext();
    const size_t offset = Below(kSpan);
    const size_t length = Length();
    switch (Below(12)) {
      case 0:
        return Truncate(context, offset);
      case 1:
        return Punch(context, offset, length);
      case 2:
        return Copy(context, offset, length);
      case 3:
      case 4:
        return Write(std::nullopt, length);
      default:
        return Write(offset, length);
    }
  }

 private:
  void Put(size_t offset, const std::string& bytes) {
    if (bytes.empty()) return;
    model_.resize(std::max(model_.size(), offset + bytes.size()));
    model_.replace(offset, bytes.size(), bytes);
  }

  absl::Status Write(std::optional<uint64_t> offset, size_t length) {
    const std::string bytes = Noise(random_(), length);
    Put(offset.value_or(model_.size()), bytes);
    return client_.Write(file_, offset, bytes);
  }

  absl::Status Truncate(client::Context& context, size_t size) {
    model_.resize(size);
    proto::SetAttr call;
    call.set_inode(file_.inode().value());
    call.set_size(size);
    return client_.files().SetAttr(context, call).status();
  }

  absl::Status Punch(client::Context& context, size_t offset, size_t length) {
    if (offset < model_.size())
      Put(offset, std::string(std::min(length, model_.size() - offset), 0));
    proto::Fallocate call;
    call.set_inode(file_.inode().value());
    call.set_offset(offset);
    call.set_length(length);
    call.set_punch(true);
    return client_.files().Fallocate(context, call);
  }

  absl::Status Copy(client::Context& context, size_t to, size_t length) {
    const size_t from = Below(model_.size() + 1);
    if (from < to + length && to < from + length) return absl::OkStatus();
    const std::string bytes = model_.substr(from, length);
    Put(to, bytes);
    proto::CopyRange call;
    call.set_from_inode(file_.inode().value());
    call.set_from_offset(from);
    call.set_to_inode(file_.inode().value());
    call.set_to_offset(to);
    call.set_length(length);
    ASSIGN_OR_RETURN(const uint64_t copied, client_.files().CopyRange(context, call));
    EXPECT_EQ(copied, bytes.size());
    return absl::OkStatus();
  }

  TappedClient& client_;
  client::Handle& file_;
  std::mt19937_64 random_;
  std::string model_;
};

TEST_F(ContentsTest, RandomChangesAgreeWithAModelHereAndOnAnotherClient) {
  ASSERT_OK(client_.SetLayout("/", {.copies = 2, .chunk_size = kMinChunkSize}));
  TappedClient writer(cluster_);
  ASSERT_OK_AND_ASSIGN(const HandlePtr file, writer.Open("/f", O_RDWR | O_CREAT));
  ASSERT_OK_AND_ASSIGN(const File elsewhere, client_.Open("/f"));
  Exerciser exerciser(writer, *file, /*seed=*/1);
  const std::string& model = exerciser.model();
  for (int step = 0; step < 1500; ++step) {
    SCOPED_TRACE(step);
    ASSERT_OK(exerciser.Change());
    const size_t offset = exerciser.Below(model.size() + 1);
    const size_t length = exerciser.Length();
    const size_t dice = exerciser.Below(10);
    if (dice < 2) {
      ASSERT_TRUE(Holds(writer.Read(*file, offset, length), model.substr(offset, length)));
    } else if (dice == 2) {
      ASSERT_EQ(writer.Stat("/f").value().size(), model.size());
    } else if (dice == 3) {
      ASSERT_OK(writer.Flush(*file));
      ASSERT_TRUE(Holds(ReadAt(elsewhere, 0, model.size() + 1), model));
    }
  }
}

TEST_F(ContentsTest, ThreadsShareOneFile) {
  constexpr size_t kThreads = 4;
  constexpr size_t kBlock = 30'001;
  const std::string bytes = Noise(1, 40 * kThreads * kBlock);
  ASSERT_OK_AND_ASSIGN(File file, client_.Open("/f", O_RDWR | O_CREAT));
  std::vector<std::jthread> threads(kThreads);
  for (size_t i = 0; i < kThreads; ++i) {
    threads[i] = std::jthread([&, i] {
      for (size_t at = i * kBlock; at < bytes.size(); at += kThreads * kBlock) {
        const std::string_view block = std::string_view(bytes).substr(at, kBlock);
        ASSERT_OK(file.Write(at, block));
        ASSERT_GE(file.Stat().value().size, at + kBlock);
        ASSERT_TRUE(Holds(ReadAt(file, at, kBlock), block));
      }
    });
  }
  threads.clear();
  ASSERT_OK(file.Close());
  EXPECT_TRUE(Holds(ReadFile(cluster_.Connect(), "/f"), bytes));
}

TEST_F(ContentsTest, AppendsFromSeveralClientsStayWhole) {
  constexpr size_t kRecord = 3001;
  constexpr size_t kRecords = 60;
  std::vector<std::jthread> threads;
  for (const char letter : {'a', 'b', 'c'}) {
    threads.emplace_back([letter, client = cluster_.Connect()] {
      ASSERT_OK_AND_ASSIGN(File file, client.Open("/log", O_WRONLY | O_CREAT | O_APPEND));
      for (size_t i = 0; i < kRecords; ++i) {
        ASSERT_OK(file.Write(0, std::string(kRecord, letter)));
        ASSERT_OK(i % 4 < 2 ? file.Flush() : absl::OkStatus());
      }
      ASSERT_OK(file.Close());
    });
  }
  threads.clear();
  ASSERT_OK_AND_ASSIGN(const std::string log, ReadFile(client_, "/log"));
  ASSERT_EQ(log.size(), 3 * kRecords * kRecord);
  for (size_t at = 0; at < log.size(); at += kRecord) {
    ASSERT_TRUE(Holds(log.substr(at, kRecord), std::string(kRecord, log[at])));
  }
}

TEST_F(ContentsTest, OffsetsGoUpToTheLargestFileSize) {
  const std::string bytes = Noise(1, 10'000);
  ASSERT_OK_AND_ASSIGN(const File file, client_.Open("/f", O_RDWR | O_CREAT));
  EXPECT_THAT(file.Write(kMaxFileSize - 1, bytes), FailsWith(EFBIG));
  EXPECT_THAT(file.Write(UINT64_MAX, bytes), FailsWith(EFBIG));
  EXPECT_THAT(file.Truncate(UINT64_MAX), testing::AnyOf(FailsWith(EFBIG), FailsWith(EINVAL)));
  ASSERT_OK(file.Write(kMaxFileSize - bytes.size(), bytes));
  EXPECT_TRUE(Holds(ReadAt(file, kMaxFileSize - bytes.size() - 1, 2 * kMiB), '\0' + bytes));
  EXPECT_TRUE(Holds(ReadAt(file, UINT64_MAX, 10), ""));
  EXPECT_TRUE(Holds(ReadAt(file, kGiB, 10), std::string(10, 0)));
}

TEST_F(ContentsTest, WritesBecomeVisibleWithoutAFlush) {
  const Client other = cluster_.Connect();
  ASSERT_OK_AND_ASSIGN(const File file, client_.Open("/f", O_WRONLY | O_CREAT));
  ASSERT_TRUE(Holds(ReadFile(other, "/f"), ""));
  const std::string bytes = Noise(1, 100'000);
  ASSERT_OK(file.Write(0, bytes));
  EXPECT_TRUE(Eventually([&]() -> bool { return Holds(ReadFile(other, "/f"), bytes); }));
}

TEST_F(ContentsTest, ARenameCarriesBufferedWritesWithIt) {
  ASSERT_OK_AND_ASSIGN(const File file, client_.Open("/draft", O_WRONLY | O_CREAT));
  const Client other = cluster_.Connect();
  ASSERT_OK(file.Write(0, std::string_view("whole")));
  ASSERT_OK(client_.Rename("/draft", "/final"));
  EXPECT_TRUE(Holds(ReadFile(other, "/final"), "whole"));
}

TEST_F(ContentsTest, AReaderWhoseBlobIsReleasedUnderItFetchesTheExtentsAgain) {
  ASSERT_OK(WriteFile(client_, "/f", Noise(1, kMiB)));
  TappedClient reader(cluster_);
  ASSERT_OK_AND_ASSIGN(const HandlePtr file, reader.Open("/f", O_RDONLY));
  reader.Hold(ChunkRequest::kRead);
  auto read = std::async(std::launch::async, [&] { return reader.Read(*file, 0, kMiB); });
  EXPECT_TRUE(Eventually([&] { return reader.held() != 0; }));

  const std::string newer = Noise(2, 100'000);
  EXPECT_OK(WriteFile(client_, "/f", newer));
  EXPECT_TRUE(Eventually([&] { return cluster_.UsedBytes() < kMiB; }));
  reader.Release();
  EXPECT_TRUE(Holds(read.get(), newer));
}

class MovedBlobTest : public ClusterTest {
 protected:
  MovedBlobTest() : ClusterTest({.targets = 2, .copies = 1}) {}

  proto::BlobRecord FirstBlob() {
    proto::AdminRequest request;
    request.mutable_list_blobs();
    return administrator_.Ask(request).value().blobs(0);
  }

  // Returns once the blob's one chunk has left its target.
  void Move(const proto::BlobRecord& blob) {
    const uint32_t source = blob.targets(0);
    const auto is_empty = [&](const proto::ClusterStatus::Target& target) {
      return target.info().id() == source && target.used_bytes() == 0;
    };
    const auto source_is_empty = [&] {
      return std::ranges::any_of(administrator_.Status().value().targets(), is_empty);
    };
    ASSERT_TRUE(Eventually([&] { return !source_is_empty(); }));
    ASSERT_OK(administrator_.ChangeTarget(source, proto::ChangeTarget::DRAIN));
    ASSERT_TRUE(Eventually(source_is_empty));
  }

  admin::Administrator administrator_{cluster_.config()};
};

TEST_F(MovedBlobTest, ReadersOfAFileAndOfItsSnapshotFetchTheRecordAgain) {
  const std::string bytes = Noise(1, 100'000);
  ASSERT_OK(client_.MakeDirectory("/d"));
  ASSERT_OK(WriteFile(client_, "/d/f", bytes));
  const proto::BlobRecord blob = FirstBlob();
  ASSERT_OK(client_.CreateSnapshot("/d", "s"));

  TappedClient live(cluster_);
  TappedClient frozen(cluster_);
  ASSERT_OK_AND_ASSIGN(const HandlePtr file, live.Open("/d/f", O_RDONLY));
  ASSERT_OK_AND_ASSIGN(const HandlePtr copy, frozen.Open("/d/.snapshots/s/f", O_RDONLY));
  const auto start_read = [&](TappedClient& reader, client::Handle& handle) {
    reader.Hold(ChunkRequest::kRead);
    auto read = std::async(std::launch::async, [&] { return reader.Read(handle, 0, kMiB); });
    EXPECT_TRUE(Eventually([&] { return reader.held() != 0; }));
    return read;
  };
  auto live_read = start_read(live, *file);
  auto frozen_read = start_read(frozen, *copy);

  Move(blob);
  live.Release();
  frozen.Release();
  EXPECT_TRUE(Holds(live_read.get(), bytes));
  EXPECT_TRUE(Holds(frozen_read.get(), bytes));
  EXPECT_GT(frozen.calls(proto::Request::kGetBlobs), 0);
}

TEST_F(ContentsTest, ReadAheadStaysWithinItsBoundAndFetchesNothingTwice) {
  constexpr uint64_t kBound = 4 * kMiB;
  constexpr size_t kStep = 128 * kKiB;
  const std::string bytes = Noise(1, 24 * kMiB);
  ASSERT_OK(WriteFile(client_, "/f", bytes));
  TappedClient reader(cluster_, {.read_ahead_bytes = kBound});
  ASSERT_OK_AND_ASSIGN(HandlePtr file, reader.Open("/f", O_RDONLY));
  uint64_t most_ahead = 0;
  for (size_t at = 0; at < bytes.size(); at += kStep) {
    ASSERT_TRUE(Holds(reader.Read(*file, at, kStep), std::string_view(bytes).substr(at, kStep)));
    most_ahead = std::max(most_ahead, reader.bytes_read() - at - kStep);
  }
  EXPECT_GE(most_ahead, kMiB);
  EXPECT_LE(most_ahead, kBound + kMiB);
  EXPECT_EQ(reader.bytes_read(), bytes.size());
  file.reset();
  EXPECT_EQ(reader.files().data_path().read_ahead.used(), 0);
}

TEST_F(ContentsTest, WhatWasReadAheadIsNotServedAfterAChangeElsewhere) {
  ASSERT_OK(WriteFile(client_, "/f", Noise(1, 2 * kMiB)));
  ASSERT_OK_AND_ASSIGN(const File file, cluster_.Connect().Open("/f"));
  for (size_t at = 0; at < kMiB; at += kMiB / 8) ASSERT_OK(ReadAt(file, at, kMiB / 8));
  ASSERT_OK_AND_ASSIGN(File writer, client_.Open("/f", O_WRONLY));
  ASSERT_OK(writer.Write(kMiB, std::string_view("new")));
  ASSERT_OK(writer.Close());
  EXPECT_TRUE(Holds(ReadAt(file, kMiB, 3), "new"));
}

TEST_F(ContentsTest, WriteBehindStaysWithinItsBoundOverManyFilesAndStalledTargets) {
  constexpr uint64_t kBound = 4 * kMiB;
  TappedClient writer(cluster_, {.write_behind_bytes = kBound});
  const blob::MemoryBudget& budget = writer.files().data_path().write_behind;
  std::vector<HandlePtr> files(20);
  for (size_t i = 0; i < files.size(); ++i) {
    ASSERT_OK_AND_ASSIGN(files[i], writer.Open("/" + std::to_string(i), O_RDWR | O_CREAT));
    ASSERT_OK(writer.Write(*files[i], 0, Noise(i, 600'000)));
    ASSERT_LE(budget.used(), kBound + kMiB);
  }
  for (const HandlePtr& file : files) ASSERT_OK(writer.Flush(*file));

  const std::string bytes = Noise(1, 16 * kMiB);
  writer.Hold(ChunkRequest::kWrite);
  client::Context context{.patience =
                              Patience(absl::Minutes(1), [&] { return writer.held() != 0; }, {})};
  EXPECT_THAT(files[0]->Write(context, 0, bytes), FailsWith(EINTR));
  EXPECT_LE(budget.used(), kBound + kMiB);
  writer.Release();
  ASSERT_OK(writer.Write(*files[0], 0, bytes));
  ASSERT_OK(writer.Flush(*files[0]));
  EXPECT_EQ(budget.used(), 0);
  EXPECT_TRUE(Holds(ReadFile(client_, "/0"), bytes));
}

// Two stretches of data around a hole, mostly overwritten in small pieces.
class CompactionTest : public ClusterTest {
 protected:
  static constexpr size_t kStretch = kMiB;

  void SetUp() override {
    ASSERT_OK_AND_ASSIGN(file_, writer_.Open("/f", O_RDWR | O_CREAT));
    std::mt19937_64 random(1);
    for (const size_t start : {size_t{0}, 2 * kStretch}) Write(start, Noise(random(), kStretch));
    for (int i = 0; i < 1000; ++i) {
      Write((i % 2 * 2 * kStretch) + (random() % (kStretch - 8192)), Noise(random(), 8192));
    }
    ASSERT_OK(writer_.Flush(*file_));
  }

  void Write(size_t offset, const std::string& bytes) {
    model_.replace(offset, bytes.size(), bytes);
    EXPECT_OK(writer_.Write(*file_, offset, bytes));
  }

  // It asks metad, since a compaction leaves what is cached of the attributes as it is.
  uint64_t CountExtents() {
    client::Context context = writer_.NewContext();
    client::Metadata& metadata = writer_.files().data_path().metadata;
    return metadata.GetExtents(context, file_->inode(), 0).value().node->attr.extent_count();
  }
  bool Compacts() {
    return Eventually([&] { return CountExtents() <= 16; });
  }

  std::string model_ = std::string(3 * kStretch, 0);
  TappedClient writer_{cluster_};
  HandlePtr file_;
};

TEST_F(CompactionTest, ShrinksExtentsAndSpaceAndChangesNothingElse) {
  const proto::Attr before = writer_.Stat("/f").value();
  ASSERT_OK_AND_ASSIGN(const File elsewhere, client_.Open("/f"));
  EXPECT_TRUE(Holds(ReadAt(elsewhere, 0, 4 * kStretch), model_));
  ASSERT_TRUE(Compacts()) << CountExtents();
  EXPECT_TRUE(Eventually([&] { return cluster_.UsedBytes() < 5 * kStretch; }));

  EXPECT_TRUE(Holds(ReadAt(elsewhere, 0, 4 * kStretch), model_));
  EXPECT_TRUE(Holds(writer_.Read(*file_, 0, 4 * kStretch), model_));
  EXPECT_EQ(writer_.Stat("/f").value().mtime(), before.mtime());
  client::Context context = writer_.NewContext();
  EXPECT_EQ(file_->Seek(context, 0, /*data=*/false).value(), kStretch);
  EXPECT_EQ(file_->Seek(context, kStretch, /*data=*/true).value(), 2 * kStretch);
}

TEST_F(CompactionTest, LeavesASnapshotAsItWas) {
  writer_.Hold(ChunkRequest::kRead);  // Only the compactor reads.
  ASSERT_OK(client_.CreateSnapshot("/", "v1"));
  ASSERT_GT(CountExtents(), 16);
  writer_.Release();
  ASSERT_TRUE(Compacts()) << CountExtents();
  ASSERT_OK(client_.Truncate("/f", 0));
  EXPECT_TRUE(Holds(ReadFile(cluster_.Connect(), "/.snapshots/v1/f"), model_));
}

TEST_F(CompactionTest, LosesToAWriteAndATruncationThatCameMeanwhile) {
  writer_.Hold(ChunkRequest::kRead);  // Only the compactor reads, once it has made its plan.
  ASSERT_TRUE(Eventually([&] { return writer_.held() != 0; }));
  ASSERT_OK_AND_ASSIGN(File rival, client_.Open("/f", O_WRONLY));
  ASSERT_OK(rival.Write(1000, std::string_view("rival")));
  ASSERT_OK(rival.Truncate(model_.size() - 5000));
  ASSERT_OK(rival.Truncate(model_.size()));
  model_.replace(1000, 5, "rival");
  model_.replace(model_.size() - 5000, 5000, 5000, 0);
  writer_.Release();
  ASSERT_TRUE(Compacts()) << CountExtents();
  EXPECT_TRUE(Holds(ReadFile(client_, "/f"), model_));
}

}  // namespace
}  // namespace millrace
