// Paths, listings and permissions, and how many calls they cost.

#include <spawn.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <future>
#include <set>
#include <thread>

#include "absl/strings/str_cat.h"
#include "tests/sdk/tapped_client.h"

namespace millrace {
namespace {

using NamesTest = ClusterTest;

std::string Numbered(int number) { return absl::StrCat("/d/", number); }

TEST_F(NamesTest, MistakesGetTheErrnosOfALocalFileSystem) {
  ASSERT_OK(client_.MakeDirectory("/d"));
  ASSERT_OK(client_.MakeDirectory("/empty/"));
  ASSERT_OK(WriteFile(client_, "/d/f", "x"));
  const std::string too_long = "/" + std::string(kMaxNameLength + 1, 'n');
  EXPECT_THAT(client_.Open("/d/no\n"), FailsSaying(ENOENT, R"("/d/no\n")"));
  EXPECT_THAT(client_.Open("/no/f", O_WRONLY | O_CREAT), FailsWith(ENOENT));
  EXPECT_THAT(client_.Open("/d/f", O_WRONLY | O_CREAT | O_EXCL), FailsWith(EEXIST));
  EXPECT_THAT(client_.Open("/d", O_WRONLY), FailsWith(EISDIR));
  EXPECT_THAT(client_.Open("/new/", O_WRONLY | O_CREAT), FailsWith(EISDIR));
  EXPECT_THAT(client_.Open("/d/f", O_RDONLY | O_NONBLOCK), FailsWith(EINVAL));
  EXPECT_THAT(client_.Stat("/d/f/"), FailsWith(ENOTDIR));
  EXPECT_THAT(client_.Stat("/d/f/.."), FailsWith(ENOTDIR));
  EXPECT_THAT(client_.Stat("/no/.."), FailsWith(ENOENT));
  EXPECT_THAT(client_.Stat("d/f"), FailsWith(EINVAL));
  EXPECT_THAT(client_.Stat(std::string("/d\0f", 4)), FailsWith(EINVAL));
  EXPECT_THAT(client_.Stat(too_long), FailsWith(ENAMETOOLONG));
  EXPECT_THAT(client_.MakeDirectory(too_long), FailsWith(ENAMETOOLONG));
  EXPECT_THAT(client_.MakeDirectory("/"), FailsWith(EEXIST));
  EXPECT_THAT(client_.List("/d/f"), FailsWith(ENOTDIR));
  EXPECT_THAT(client_.Unlink("/d"), FailsWith(EISDIR));
  EXPECT_THAT(client_.Unlink("/d/f/"), FailsWith(ENOTDIR));
  EXPECT_THAT(client_.RemoveDirectory("/d"), FailsWith(ENOTEMPTY));
  EXPECT_THAT(client_.RemoveDirectory("/d/f"), FailsWith(ENOTDIR));
  EXPECT_THAT(client_.Rename("/d", "/d/inside"), FailsWith(EINVAL));
  EXPECT_THAT(client_.Rename("/empty", "/d"), FailsWith(ENOTEMPTY));
  EXPECT_THAT(client_.Rename("/d/f", "/empty"), FailsWith(EISDIR));
  EXPECT_THAT(client_.Rename("/no", "/other"), FailsWith(ENOENT));
  EXPECT_THAT(client_.Truncate("/d", 0), FailsWith(EISDIR));
  EXPECT_THAT(client_.SetLayout("/d", {.copies = 1, .chunk_size = 1000}), FailsWith(EINVAL));
  EXPECT_TRUE(Holds(ReadFile(client_, "millrace:///../d/.//f"), "x"));

  ASSERT_OK_AND_ASSIGN(File file, client_.Open("/d/f"));
  EXPECT_THAT(file.Write(0, std::string_view("y")), FailsWith(EBADF));
  ASSERT_OK(file.Close());
  EXPECT_THAT(file.Stat(), FailsWith(EBADF));
  EXPECT_THAT(ReadAt(client_.Open("/d/f", O_WRONLY).value(), 0, 1), FailsWith(EBADF));
}

TEST_F(NamesTest, SymbolicLinksLeadWhereTheKernelWouldGo) {
  ASSERT_OK(client_.MakeDirectory("/a"));
  ASSERT_OK(client_.MakeDirectory("/a/b"));
  ASSERT_OK(client_.MakeSymlink("a/b", "/short"));
  ASSERT_OK(client_.MakeSymlink("/a/f", "/a/b/absolute"));
  ASSERT_OK(client_.MakeSymlink("loop", "/loop"));
  EXPECT_THAT(client_.Stat("/short/absolute"), FailsWith(ENOENT));
  EXPECT_THAT(client_.Open("/short/absolute", O_RDWR | O_CREAT | O_EXCL), FailsWith(EEXIST));
  ASSERT_OK(WriteFile(client_, "/short/absolute", "through"));
  EXPECT_TRUE(Holds(ReadFile(client_, "/short/../f"), "through"));
  EXPECT_TRUE(Holds(client_.ReadSymlink("/short"), "a/b"));
  EXPECT_THAT(client_.ReadSymlink("/a"), FailsWith(EINVAL));
  EXPECT_THAT(client_.Stat("/loop"), FailsWith(ELOOP));
  EXPECT_THAT(client_.Open("/short/absolute", O_NOFOLLOW), FailsWith(ELOOP));
  EXPECT_THAT(client_.MakeSymlink("", "/nothing"), FailsWith(ENOENT));
  ASSERT_OK(client_.Unlink("/short/absolute"));
  EXPECT_OK(client_.Stat("/a/f"));
}

TEST_F(NamesTest, AListingOfManyPagesGivesEachNameOnceWhileItIsEmptied) {
  std::multiset<std::string> names = {"\xff\n", std::string(kMaxNameLength, 'n')};
  while (names.size() < 1200) names.insert(std::to_string(names.size()));
  for (const std::string& name : names) ASSERT_OK(client_.MakeSymlink("x", "/" + name));
  int visits = 0;
  ASSERT_OK(client_.List("/", [&](const DirectoryEntry&) { return ++visits < 3; }));
  EXPECT_EQ(visits, 3);

  std::multiset<std::string> listed;
  ASSERT_OK(client_.List("/", [&](const DirectoryEntry& entry) {
    listed.insert(entry.name);
    return S_ISLNK(entry.info.mode) && client_.Unlink("/" + entry.name).ok();
  }));
  EXPECT_EQ(listed, names);
  EXPECT_EQ(client_.Stat("/").value().size, 0);
}

TEST_F(NamesTest, AChangeThatHasReturnedIsSeenByAClientThatKeepsLooking) {
  const Client other = cluster_.Connect();
  const std::jthread looker([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) other.List("/").IgnoreError();
  });
  for (int round = 0; round < 50; ++round) {
    const std::string text = std::to_string(round);
    ASSERT_THAT(other.Stat("/new"), FailsWith(ENOENT));
    ASSERT_OK(WriteFile(client_, "/new", text));
    ASSERT_TRUE(Holds(ReadFile(other, "/new"), text));
    ASSERT_OK(client_.Rename("/new", "/current"));
    ASSERT_TRUE(Holds(ReadFile(other, "/current"), text));
  }
}

TEST_F(NamesTest, AFileIsNotServedFromALeaseThatOurOwnUnansweredCallHasTakenItFrom) {
  ASSERT_OK_AND_ASSIGN(const File elsewhere, client_.Open("/f", O_RDWR | O_CREAT));
  TappedClient mover(cluster_);
  ASSERT_OK_AND_ASSIGN(const HandlePtr file, mover.Open("/f", O_RDONLY));
  mover.SetRepliesHeld(true);
  auto removed = std::async(std::launch::async, [&] {
    client::Context context = mover.NewContext();
    return mover.files().Remove(context, kRootInode, "f", /*is_directory=*/false);
  });
  EXPECT_TRUE(Eventually([&] { return elsewhere.Stat().value().links == 0; }));

  // Either this waits for the mover to answer a recall, or the mover must see it.
  auto grown = std::async(std::launch::async, [&] { return elsewhere.Truncate(5); });
  if (grown.wait_for(std::chrono::seconds(1)) == std::future_status::ready) {
    const client::NodePtr cached = mover.files().cache().Find(file->inode());
    EXPECT_TRUE(cached == nullptr || cached->attr.size() == 5);
  }
  mover.SetRepliesHeld(false);
  EXPECT_OK(removed.get());
  EXPECT_OK(grown.get());
  EXPECT_TRUE(Holds(mover.Read(*file, 0, 10), std::string(5, 0)));
}

TEST_F(NamesTest, ReadManyGivesEachRequestItsOwnResult) {
  const std::string small = Noise(1, 50'000);
  const std::string large = Noise(2, 5 * kMiB);
  ASSERT_OK(WriteFile(client_, "/small", small));
  ASSERT_OK(WriteFile(client_, "/large", large));
  ASSERT_OK(WriteFile(client_, "/tiny", "tiny"));
  ASSERT_OK(client_.Truncate("/tiny", 6));
  ASSERT_OK_AND_ASSIGN(const File open, client_.Open("/open", O_WRONLY | O_CREAT));
  ASSERT_OK(open.Write(0, std::string_view("buffered")));

  const std::vector<std::pair<ReadRequest, std::string>> cases = {
      {{"/small"}, small},
      {{"/small", 4095, 2}, small.substr(4095, 2)},
      {{"/small", 49'990, UINT64_MAX}, small.substr(49'990)},
      {{"/small", UINT64_MAX}, ""},
      {{"/small", 7, 0}, ""},
      {{"/large"}, large},
      {{"/large", kMiB - 1, 2}, large.substr(kMiB - 1, 2)},
      {{"/tiny", 2}, std::string("ny\0\0", 4)},
      {{"/open"}, "buffered"}};
  std::vector<ReadRequest> requests = {{"/missing"}, {"/"}, {"relative"}};
  for (const auto& [request, bytes] : cases) requests.push_back(request);
  const auto results = client_.ReadMany(requests);
  ASSERT_EQ(results.size(), requests.size());
  EXPECT_THAT(results[0], FailsSaying(ENOENT, "/missing"));
  EXPECT_THAT(results[1], FailsWith(EISDIR));
  EXPECT_THAT(results[2], FailsWith(EINVAL));
  for (size_t i = 0; i < cases.size(); ++i)
    EXPECT_TRUE(Holds(results[3 + i], cases[i].second)) << i;
}

TEST_F(NamesTest, ReadManyGathersMoreRangesThanFitInFlight) {
  const std::string bytes = Noise(1, 3 * kMiB);
  ASSERT_OK(WriteFile(client_, "/f", bytes));
  std::vector<ReadRequest> requests(7000);
  for (size_t i = 0; i < requests.size(); ++i) requests[i] = {"/f", i * 7919 % bytes.size(), 700};
  const auto results = cluster_.Connect().ReadMany(requests);
  for (size_t i = 0; i < requests.size(); ++i) {
    ASSERT_TRUE(Holds(results.at(i), bytes.substr(requests[i].offset, 700)));
  }
}

TEST_F(NamesTest, PermissionsHoldWhetherOrNotTheAnswerIsCached) {
  TappedClient root(cluster_);
  ASSERT_OK(client_.MakeDirectory("/private", 0700));
  ASSERT_OK(WriteFile(client_, "/private/f", "secret"));
  ASSERT_OK(root.Chmod("/", 0777));
  root.Become(100, 200);
  ASSERT_OK(root.Open("/shared", O_CREAT));
  ASSERT_OK(root.Chmod("/shared", 0640));

  TappedClient user(cluster_);
  for (const bool cached : {false, true}) {
    SCOPED_TRACE(cached);
    user.Become(101, 201);
    EXPECT_THAT(user.Stat("/private/f"), FailsWith(EACCES));
    EXPECT_THAT(user.Stat("/private/absent"), FailsWith(EACCES));
    EXPECT_THAT(user.Stat("/private/../shared"), FailsWith(EACCES));
    EXPECT_THAT(user.Open("/private/new", O_CREAT), FailsWith(EACCES));
    EXPECT_THAT(user.Open("/shared", O_RDONLY), FailsWith(EACCES));
    EXPECT_THAT(user.Chmod("/shared", 0777), FailsWith(EPERM));
    user.Become(101, 201, {200});
    EXPECT_OK(user.Open("/shared", O_RDONLY));
    EXPECT_THAT(user.Open("/shared", O_RDWR), FailsWith(EACCES));
    user.Become(0, 0);
    EXPECT_OK(user.Open("/private/f", O_RDWR));
  }
  ASSERT_OK(root.Chmod("/shared", 0600));
  user.Become(101, 200);
  EXPECT_THAT(user.Open("/shared", O_RDONLY), FailsWith(EACCES));
}

class CallCountTest : public ClusterTest {
 protected:
  void SetUp() override { ASSERT_OK(client_.MakeDirectory("/d")); }
};

TEST_F(CallCountTest, AWarmStatOpenReadOrFailedLookUpMakesNone) {
  ASSERT_OK(WriteFile(client_, "/d/f", Noise(1, 50'000)));
  TappedClient reader(cluster_);
  const auto look = [&] {
    ASSERT_OK_AND_ASSIGN(const HandlePtr file, reader.Open("/d/f", O_RDONLY));
    EXPECT_TRUE(Holds(reader.Read(*file, 0, kMiB), Noise(1, 50'000)));
    EXPECT_THAT(reader.Stat("/d/absent"), FailsWith(ENOENT));
  };
  look();
  const size_t cold = reader.calls();
  EXPECT_LE(cold, 3);
  look();
  EXPECT_EQ(reader.calls(), cold);
}

TEST_F(CallCountTest, ADirectorysWorthOfFilesCostsAFewAndATinyCacheStaysTrue) {
  for (int i = 0; i < 500; ++i) ASSERT_OK(WriteFile(client_, Numbered(i), Numbered(i)));
  TappedClient reader(cluster_);
  TappedClient forgetful(cluster_, {.metadata_cache_bytes = 16 * kKiB});
  for (int i = 0; i < 500; ++i) {
    for (TappedClient* client : {&reader, &forgetful}) {
      ASSERT_OK_AND_ASSIGN(const HandlePtr file, client->Open(Numbered(i), O_RDONLY));
      ASSERT_TRUE(Holds(client->Read(*file, 0, 100), Numbered(i)));
    }
    ASSERT_LE(forgetful.files().cache().bytes(), 16 * kKiB);
  }
  EXPECT_LE(reader.calls(), 10);
  const size_t warm = reader.calls();
  for (int i = 500; i < 600; ++i) ASSERT_THAT(reader.Stat(Numbered(i)), FailsWith(ENOENT));
  EXPECT_EQ(reader.calls(), warm);
}

TEST_F(CallCountTest, CreatingWritingAndClosingASmallFileCostsTwo) {
  TappedClient writer(cluster_);
  ASSERT_OK(writer.Stat("/d"));
  const size_t before = writer.calls();
  for (int i = 0; i < 100; ++i) {
    ASSERT_OK_AND_ASSIGN(const HandlePtr file, writer.Open(Numbered(i), O_WRONLY | O_CREAT));
    ASSERT_OK(writer.Write(*file, 0, Noise(i, kMaxInlineExtent)));
    ASSERT_OK(writer.Flush(*file));
    ASSERT_EQ(writer.Stat(Numbered(i)).value().size(), kMaxInlineExtent);
  }
  EXPECT_EQ(writer.calls() - before, 200);
  EXPECT_EQ(writer.requests(proto::ChunkRequest::kWrite), 0);
}

using ExampleTest = ClusterTest;

TEST_F(ExampleTest, TheCheckpointExampleRuns) {
  std::string program = CHECKPOINT_EXAMPLE;
  std::string cluster = cluster_.directory();
  const std::array<char*, 3> arguments = {program.data(), cluster.data(), nullptr};
  for (int run = 0; run < 2; ++run) {
    pid_t child = 0;
    int status = -1;
    ASSERT_EQ(posix_spawn(&child, program.c_str(), nullptr, nullptr, arguments.data(), environ), 0);
    ASSERT_EQ(TEMP_FAILURE_RETRY(waitpid(child, &status, 0)), child);
    ASSERT_EQ(status, 0);
  }
  EXPECT_EQ(client_.Stat("/example/checkpoint").value().size, 4 * kMiB);
  EXPECT_EQ(client_.List("/example").value().size(), 1);
}

}  // namespace
}  // namespace millrace
