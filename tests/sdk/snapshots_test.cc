// Snapshots and clones through the SDK.

#include <sys/stat.h>

#include <atomic>
#include <fstream>
#include <map>
#include <thread>

#include "absl/strings/str_cat.h"
#include "client/file_system.h"
#include "client/path_walk.h"
#include "client/trees/operations.h"
#include "common/limits.h"
#include "tests/sdk/tapped_client.h"

namespace millrace {
namespace {

using testing::ElementsAre;
using Files = std::map<std::string, std::string>;

class SnapshotTest : public testing::Test {
 protected:
  explicit SnapshotTest(const TestCluster::Options& options = {}) : cluster_(options) {}

  Client Connect(absl::Duration timeout = absl::Minutes(1)) const {
    return cluster_.Connect({.timeout = timeout, .manifest_cache_directory = cache_.path() / "m"});
  }

  // Inline, small and striped files, and one with more extents than fit in an entry.
  Files Populate() {
    Files files = {{"empty", ""},
                   {"sub.txt", "inline"},
                   {"sub/big", Noise(1, (3 * kMiB) + 5)},
                   {"sub/small", Noise(2, 114'660)}};
    for (int i = 0; i < 30; ++i) files[absl::StrCat("sub/tiny-", i)] = Noise(i, 3901);
    EXPECT_OK(client_.MakeDirectory("/d"));
    EXPECT_OK(client_.MakeDirectory("/d/sub"));
    for (const auto& [path, bytes] : files) EXPECT_OK(WriteFile(client_, "/d/" + path, bytes));
    File sparse = client_.Open("/d/sparse", O_WRONLY | O_CREAT).value();
    for (size_t i = 0; i < 600; ++i) {
      files["sparse"].resize(i * 9000);
      files["sparse"] += Noise(i, 10);
      EXPECT_OK(sparse.Write(i * 9000, Noise(i, 10)));
    }
    EXPECT_OK(sparse.Close());
    return files;
  }

  static Files Contents(const Client& client, const std::string& root) {
    Files files;
    const std::vector<DirectoryEntry> entries = client.List(root).value();
    for (const DirectoryEntry& entry : entries) {
      const std::string path = root + "/" + entry.name;
      if (S_ISREG(entry.info.mode)) files[entry.name] = ReadFile(client, path).value();
      if (!S_ISDIR(entry.info.mode)) continue;
      for (auto& [name, bytes] : Contents(client, path)) files[entry.name + "/" + name] = bytes;
    }
    return files;
  }

  std::vector<std::string> Diff(std::string_view from, std::string_view to) const {
    std::vector<std::string> lines;
    EXPECT_OK(client_.DiffSnapshots("/d", from, to, [&](const Difference& difference) {
      lines.push_back("+-M"[static_cast<int>(difference.kind)] + difference.path);
      return true;
    }));
    return lines;
  }

  ScratchDirectory cache_;
  TestCluster cluster_;
  Client client_ = Connect();
};

class ShortLeaseSnapshotTest : public SnapshotTest {
 protected:
  ShortLeaseSnapshotTest() : SnapshotTest({.lease = absl::Milliseconds(500)}) {}
};

TEST_F(ShortLeaseSnapshotTest, ReadsTheSameAfterChangesAndARestart) {
  const Files files = Populate();
  ASSERT_OK_AND_ASSIGN(const SnapshotInfo info, client_.CreateSnapshot("/d", "v1", "first"));
  EXPECT_EQ(info.files, files.size());
  EXPECT_EQ(info.message, "first");
  ASSERT_OK(WriteFile(client_, "/d/sub/big", Noise(9, kMiB)));
  ASSERT_OK(client_.Truncate("/d/sparse", 1));
  ASSERT_OK(client_.Unlink("/d/sub/small"));
  ASSERT_OK(client_.Rename("/d/sub", "/d/moved"));
  EXPECT_TRUE(Contents(client_, "/d/.snapshots/v1") == files);
  const uint64_t inode = client_.Stat("/d/.snapshots/v1/sub/big")->inode;
  EXPECT_NE(inode, client_.Stat("/d/moved/big")->inode);

  cluster_.StopMetad();
  cluster_.StartMetad();
  const Client other = Connect();
  EXPECT_TRUE(Contents(other, "/d/.snapshots/v1") == files);
  EXPECT_EQ(other.Stat("/d/.snapshots/v1/sub/big")->inode, inode);
}

// The writer replaces file 0, 1, 2, ... in turn, so at any instant their generations step down
// once.
TEST_F(ShortLeaseSnapshotTest, ShowsOneInstant) {
  constexpr int kFiles = 8;
  const Client writer = Connect();
  ASSERT_OK(writer.MakeDirectory("/d"));
  const auto write_generation = [&](int generation) {
    for (int i = 0; i < kFiles; ++i) {
      if (generation == 0) {
        EXPECT_OK(writer.MakeDirectory(absl::StrCat("/d/", i)));
      }
      EXPECT_OK(WriteFile(writer, "/new", absl::StrCat(generation, " ", Noise(generation, 9000))));
      EXPECT_OK(writer.Rename("/new", absl::StrCat("/d/", i, "/f")));
    }
  };
  write_generation(0);
  std::atomic<int> generations = 1;
  std::jthread thread([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) write_generation(generations++);
  });
  int taken = 0;
  while (taken < 10 || generations < 5) {
    ASSERT_OK(client_.CreateSnapshot("/d", absl::StrCat(taken++)));
  }
  thread = {};
  while (taken-- > 0) {
    std::vector<int> seen;
    for (const auto& [path, bytes] : Contents(client_, absl::StrCat("/d/.snapshots/", taken))) {
      seen.push_back(std::stoi(bytes));
      EXPECT_TRUE(bytes == absl::StrCat(seen.back(), " ", Noise(seen.back(), 9000)));
    }
    ASSERT_EQ(seen.size(), kFiles);
    EXPECT_TRUE(std::ranges::is_sorted(seen, std::greater()));
    EXPECT_LE(seen.front() - seen.back(), 1);
  }
}

TEST_F(ShortLeaseSnapshotTest, AnOpenSnapshotNeedsNoMetad) {
  const Files files = Populate();
  ASSERT_OK(client_.MakeSymlink("sub/../sub.txt", "/d/link"));
  ASSERT_OK(client_.MakeSymlink("/d/sub.txt", "/d/absolute"));
  ASSERT_OK(client_.CreateSnapshot("/d", "v1"));
  const Client reader = Connect(absl::Seconds(20));
  ASSERT_OK_AND_ASSIGN(const Snapshot snapshot, reader.OpenSnapshot("/d/.snapshots/v1"));
  cluster_.StopMetad();
  std::this_thread::sleep_for(std::chrono::milliseconds(600));  // Every lease has lapsed.

  ASSERT_EQ(snapshot.regular_files(), files.size());
  std::vector<ReadRequest> requests;
  for (const auto& [path, bytes] : files) {
    EXPECT_EQ(snapshot.PathOfFile(requests.size()).value(), path);
    EXPECT_EQ(snapshot.Stat(path).value().size, bytes.size());
    EXPECT_TRUE(Holds(ReadAt(snapshot.Open(path).value(), 0, bytes.size() + 1), bytes));
    requests.push_back({.path = path});
  }
  const auto results = snapshot.ReadMany(requests);
  for (size_t i = 0; i < results.size(); ++i) {
    EXPECT_TRUE(Holds(results[i], files.at(requests[i].path)));
  }
  EXPECT_EQ(snapshot.List("sub").value().size(), 32);
  EXPECT_EQ(snapshot.List("").value().size(), 6);
  EXPECT_EQ(snapshot.Stat("link").value().size, 6);
  EXPECT_THAT(snapshot.Stat("nothing"), FailsWith(ENOENT));
  EXPECT_THAT(snapshot.Stat("absolute"), FailsWith(EXDEV));
  EXPECT_THAT(snapshot.Stat("../v1"), FailsWith(EXDEV));
  cluster_.StartMetad();
}

TEST_F(ShortLeaseSnapshotTest, ADeletedSnapshotFreesItsSpaceAndGivesEstale) {
  const Files files = Populate();
  ASSERT_OK(client_.CreateSnapshot("/d", "v1"));
  const Client reader = Connect();
  ASSERT_OK_AND_ASSIGN(const Snapshot snapshot, reader.OpenSnapshot("/d/.snapshots/v1"));
  ASSERT_OK_AND_ASSIGN(const File file, snapshot.Open("sub/big"));
  ASSERT_OK(client_.Clone("/d/.snapshots/v1", "/copy"));
  for (const auto& [path, bytes] : files) ASSERT_OK(client_.Unlink("/d/" + path));
  ASSERT_OK(client_.RemoveDirectory("/d/sub"));
  EXPECT_THAT(client_.RemoveDirectory("/d").message(), testing::HasSubstr("snapshot"));
  ASSERT_OK(client_.DeleteSnapshot("/d", "v1"));
  EXPECT_THAT(reader.Stat("/d/.snapshots/v1x"), FailsWith(ENOENT));
  EXPECT_THAT(ReadAt(file, 0, kMiB), FailsWith(ESTALE));
  EXPECT_TRUE(Contents(Connect(), "/copy") == files);

  ASSERT_OK(client_.CreateSnapshot("/copy", "v1"));
  ASSERT_OK_AND_ASSIGN(const Snapshot unaware, reader.OpenSnapshot("/copy/.snapshots/v1"));
  EXPECT_EQ(unaware.info().cloned_from.value().path, "/d/.snapshots/v1");
  ASSERT_OK(client_.DeleteSnapshot("/copy", "v1"));
  for (const auto& [path, bytes] : files) ASSERT_OK(client_.Unlink("/copy/" + path));
  ASSERT_TRUE(Eventually([&] { return cluster_.UsedBytes() == 0; }));
  for (const auto& result : unaware.ReadMany({{{.path = "sub/big"}, {.path = "sub/tiny-3"}}})) {
    EXPECT_THAT(result, FailsWith(ESTALE));
  }
}

TEST_F(SnapshotTest, IsHiddenAndReadOnly) {
  Populate();
  ASSERT_OK(client_.CreateSnapshot("/d", "v1"));
  EXPECT_THAT(client_.CreateSnapshot("/d", "v1"), FailsWith(EEXIST));
  EXPECT_EQ(client_.List("/d").value().size(), 4);
  EXPECT_EQ(client_.List("/d/.snapshots").value().at(0).name, "v1");
  EXPECT_TRUE(client_.List("/d/sub/.snapshots").value().empty());
  const std::string root = "/d/.snapshots/v1";
  for (const absl::Status& status :
       {client_.Open(root + "/empty", O_WRONLY).status(),
        client_.Open(root + "/new", O_WRONLY | O_CREAT).status(), client_.Unlink(root + "/empty"),
        client_.Truncate(root + "/sub.txt", 0), client_.MakeDirectory("/d/.snapshots/v2"),
        client_.RemoveDirectory(root), client_.RemoveDirectory("/d/.snapshots"),
        client_.Rename(root + "/empty", "/out"), client_.Rename("/d/empty", root + "/in"),
        client_.SetLayout(root, {.copies = 1}), client_.Clone("/d/empty", root + "/in"),
        client_.CreateSnapshot(root, "v2").status()}) {
    EXPECT_THAT(status, FailsWith(EROFS));
  }
}

TEST_F(SnapshotTest, ObeysPermissions) {
  ASSERT_OK(client_.MakeDirectory("/d", 0755));
  ASSERT_OK(client_.MakeDirectory("/d/private", 0700));
  ASSERT_OK(client_.Open("/d/secret", O_WRONLY | O_CREAT, 0600));
  ASSERT_OK(client_.CreateSnapshot("/d", "v1"));
  ASSERT_OK_AND_ASSIGN(const auto files,
                       client::FileSystem::Connect(
                           cluster_.config(), {.manifest_cache_directory = cache_.path() / "m"}));
  client::Context stranger{.patience = Patience(absl::Minutes(1))};
  stranger.who.set_uid(geteuid() + 1);
  stranger.who.set_gid(getegid() + 1);
  EXPECT_THAT(Find(*files, stranger, "/d/.snapshots/v1"), FailsSaying(EACCES, "may not read"));

  // Once the manifest is at hand, as it is in a mount, each entry goes by its own mode.
  client::Context owner{.patience = Patience(absl::Minutes(1))};
  owner.who.set_uid(geteuid());
  ASSERT_OK(Find(*files, owner, "/d/.snapshots/v1"));
  ASSERT_OK_AND_ASSIGN(const auto secret, Find(*files, stranger, "/d/.snapshots/v1/secret"));
  EXPECT_THAT(files->Open(stranger, secret->id(), O_RDONLY), FailsWith(EACCES));
  EXPECT_THAT(Find(*files, stranger, "/d/.snapshots/v1/private/x"), FailsWith(EACCES));
  ASSERT_OK_AND_ASSIGN(const auto closed, Find(*files, stranger, "/d/.snapshots/v1/private"));
  EXPECT_THAT(files->List(closed->id()).Get(stranger, 0), FailsWith(EACCES));
}

TEST_F(SnapshotTest, AUserNeitherComparesNorRestoresWhatIsAnothers) {
  ASSERT_OK(client_.MakeDirectory("/d"));
  ASSERT_OK(WriteFile(client_, "/d/roots", "1"));
  ASSERT_OK(client_.CreateSnapshot("/d", "open"));
  ASSERT_OK(client_.MakeDirectory("/d/closed", 0700));
  ASSERT_OK(WriteFile(client_, "/d/closed/secret", "2"));
  ASSERT_OK(client_.CreateSnapshot("/d", "closed"));
  TappedClient user(cluster_, {.manifest_cache_directory = cache_.path() / "m"});
  client::Context context = user.NewContext();
  proto::SetAttr give;
  give.set_inode(client_.Stat("/d")->inode);
  give.set_uid(1000);
  ASSERT_OK(user.files().SetAttr(context, give));

  const InodeId open(user.Stat("/d/.snapshots/open")->inode());
  const InodeId closed(user.Stat("/d/.snapshots/closed")->inode());
  user.Become(1000, 1000);  // Only now, since metad would keep the second manifest from this user.
  context = user.NewContext();
  client::Catalog& catalog = user.files().snapshots();
  const absl::Status compared =
      client::DiffTrees(context, **catalog.Open(context, open), **catalog.Open(context, closed),
                        [](const Difference&) { return true; });
  EXPECT_EQ(ErrnoOf(compared), EACCES);
  const absl::Status restored =
      client::CloneTree(user.files(), context, open, InodeId(give.inode()), "", nullptr);
  EXPECT_THAT(restored.message(), testing::HasSubstr("another user's"));
}

TEST_F(SnapshotTest, TheManifestHasAsManyCopiesAsAnyFile) {
  const Layout layout = client_.Stat("/")->layout;
  ASSERT_OK(client_.MakeDirectory("/d"));
  ASSERT_OK(client_.SetLayout("/d", {.copies = 3, .chunk_size = layout.chunk_size}));
  for (int i = 0; i < 200; ++i)
    ASSERT_OK(WriteFile(client_, absl::StrCat("/d/", i), Noise(i, 100)));
  ASSERT_OK(WriteFile(client_, "/d/gold", Noise(1, kMiB)));
  ASSERT_OK(client_.SetLayout("/d", {.copies = 1, .chunk_size = layout.chunk_size}));
  const uint64_t before = cluster_.UsedBytes();
  ASSERT_OK_AND_ASSIGN(const SnapshotInfo info, client_.CreateSnapshot("/d", "v1"));
  EXPECT_GE(cluster_.UsedBytes() - before, 3 * info.manifest_bytes);
}

TEST_F(ShortLeaseSnapshotTest, AViewThatNobodyWaitsForIsClosed) {
  ASSERT_OK(WriteFile(client_, "/f", Noise(1, kMiB)));
  TappedClient worker(cluster_);
  client::Context context = worker.NewContext();
  context.patience = Patience(absl::Milliseconds(50));
  proto::Request request = context.NewRequest();
  request.mutable_open_view()->set_inode(kRootInode.value());
  worker.SetRepliesHeld(true);
  EXPECT_FALSE(worker.files().data_path().metadata.Ask(context, request).ok());
  worker.SetRepliesHeld(false);
  ASSERT_OK(client_.Unlink("/f"));
  EXPECT_TRUE(Eventually([&] { return cluster_.UsedBytes() == 0; }));
}

TEST_F(SnapshotTest, ClonesShareDataAndThenGoTheirOwnWay) {
  Files files = Populate();
  ASSERT_OK(client_.CreateSnapshot("/d", "v1"));
  const uint64_t used = cluster_.UsedBytes();
  for (const std::string from : {"/d", "/d/.snapshots/v1"}) {
    const std::string to = absl::StrCat("/copy", from.size());
    ASSERT_OK(client_.Clone(from, to));
    EXPECT_THAT(client_.Clone(from, to), FailsWith(EEXIST));
    EXPECT_TRUE(Contents(client_, to) == files);
    EXPECT_EQ(client_.Stat(to + "/sub")->modified, client_.Stat("/d/sub")->modified);
    ASSERT_OK(client_.Clone(from + "/sub", to + "-part"));
    EXPECT_TRUE(Contents(client_, to + "-part") == Contents(client_, "/d/sub"));
    for (const std::string name : {"sparse", "empty", "sub.txt"}) {
      ASSERT_OK(client_.Clone(from + "/" + name, to + name));
      EXPECT_TRUE(Holds(ReadFile(client_, to + name), files[name]));
    }
    ASSERT_OK(WriteFile(client_, to + "/sub/big", "changed"));
  }
  EXPECT_LE(cluster_.UsedBytes(), used + kMiB);
  EXPECT_TRUE(Contents(client_, "/d") == files);
}

TEST_F(SnapshotTest, DiffsAndRestores) {
  const Files files = Populate();
  ASSERT_OK(client_.CreateSnapshot("/d", "v1"));
  ASSERT_OK(WriteFile(client_, "/d/sub/small", Noise(3, 114'660)));
  ASSERT_OK(client_.Unlink("/d/empty"));
  ASSERT_OK(client_.MakeDirectory("/d/empty"));
  ASSERT_OK_AND_ASSIGN(const File buffered, client_.Open("/d/empty/new", O_WRONLY | O_CREAT));
  ASSERT_OK(buffered.Write(0, std::string_view("not flushed")));
  ASSERT_OK(client_.CreateSnapshot("/d", "v2"));
  EXPECT_TRUE(Holds(ReadFile(client_, "/d/.snapshots/v2/empty/new"), "not flushed"));
  EXPECT_THAT(Diff("v1", "v2"), ElementsAre("-empty", "+empty", "+empty/new", "Msub/small"));

  const uint64_t inode = client_.Stat("/d")->inode;
  ASSERT_OK(client_.RestoreSnapshot("/d", "v1"));
  EXPECT_TRUE(Contents(client_, "/d") == files);
  EXPECT_EQ(client_.Stat("/d")->inode, inode);
  ASSERT_OK_AND_ASSIGN(const SnapshotInfo info, client_.CreateSnapshot("/d", "v3"));
  EXPECT_EQ(info.cloned_from.value().id, client_.ListSnapshots("/d").value().at(0).id);
  EXPECT_THAT(Diff("v1", "v3"), ElementsAre());
}

TEST_F(ShortLeaseSnapshotTest, WorkStartsAgainIfMetadRestartsInTheMiddle) {
  const Files files = Populate();
  bool restarted = false;
  const auto restart_once = [&](uint64_t, uint64_t) {
    if (std::exchange(restarted, true)) return;
    cluster_.StopMetad();
    cluster_.StartMetad();
  };
  ASSERT_OK(client_.CreateSnapshot("/d", "v1", "", restart_once));
  EXPECT_TRUE(Contents(client_, "/d/.snapshots/v1") == files);
  restarted = false;
  ASSERT_OK(client_.Clone("/d", "/copy", restart_once));
  EXPECT_TRUE(Contents(client_, "/copy") == files);
  restarted = false;
  ASSERT_OK(client_.RestoreSnapshot("/d", "v1", restart_once));
  EXPECT_TRUE(Contents(client_, "/d") == files);
}

TEST_F(SnapshotTest, ADamagedLocalCopyIsReportedAndFetchedAgain) {
  const Files files = Populate();
  ASSERT_OK(client_.CreateSnapshot("/d", "v1"));
  ASSERT_OK(Connect().OpenSnapshot("/d/.snapshots/v1"));
  const auto copy = std::filesystem::directory_iterator(cache_.path() / "m")->path();
  std::fstream(copy, std::ios::in | std::ios::out) << "damage";
  EXPECT_THAT(Connect().OpenSnapshot("/d/.snapshots/v1"), FailsSaying(EIO, "checksum"));
  EXPECT_TRUE(Contents(Connect(), "/d/.snapshots/v1") == files);
}

}  // namespace
}  // namespace millrace
