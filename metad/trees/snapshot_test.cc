#include <sys/stat.h>

#include <set>

#include "metad/audit/audit.h"
#include "metad/reclaim.h"
#include "metad/trees/tree_fixture.h"

namespace millrace::metad {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::SizeIs;

using SnapshotTest = TreeTest;

TEST_F(SnapshotTest, AViewShowsOneInstantInBoundedPages) {
  for (const char* name : {"a", "b"}) ImportPack(client_.MakeDirectory(1, name), 3000);
  const uint64_t view = OpenView(1);
  const proto::TreePage first = client_.Do("scan_view { view: $0 }", view).tree_page();
  client_.Do("rename { from_directory: 1 from_name: 'a' to_directory: $0 to_name: 'moved' }",
             Lookup(1, "b"));
  client_.MakeFile(1, "late");
  EXPECT_EQ(client_.Try("scan_view { view: $0 page: 2 }", view), EINVAL);

  const std::vector<proto::TreePage> pages = Scan(view);
  ASSERT_THAT(pages, SizeIs(2));
  EXPECT_EQ(pages[0].SerializeAsString(), first.SerializeAsString());
  std::set<uint64_t> seen = {1};
  for (const proto::TreePage& page : pages) {
    for (const proto::TreeEntry& entry : page.entries()) {
      ASSERT_TRUE(seen.contains(entry.directory()) && seen.insert(entry.attr().inode()).second);
    }
  }
  EXPECT_THAT(seen, SizeIs(6003));
}

TEST_F(SnapshotTest, AFileWithManyExtentsIsContinued) {
  const uint64_t source = client_.MakeDirectory(1, "source");
  const uint64_t file = client_.MakeFile(source, "f");
  for (uint64_t call = 0; call < 3; ++call) {
    proto::Request request = Parse("commit { inode: $0 }", file);
    for (uint64_t i = 0; i < 3000; ++i) {
      proto::Extent& extent = *request.mutable_commit()->add_extents();
      extent.set_offset(2 * ((3000 * call) + i));
      extent.set_length(1);
      extent.set_data("x");
    }
    client_.Call(request);
  }
  const std::vector<proto::TreePage> pages = Scan(OpenView(source));
  EXPECT_THAT(pages, SizeIs(3));
  Copy(pages, source, 1, "");
  EXPECT_EQ(client_.Stat(Lookup(1, "f")).extent_count(), 9000);
}

TEST_F(SnapshotTest, AReleaseWaitsForEveryViewThatMayShowTheBlob) {
  FileWithBlob(1, "f");
  const uint64_t early = OpenView(1);
  FileWithBlob(1, "newer");
  for (const char* name : {"f", "newer"}) client_.Do("remove { directory: 1 name: '$0' }", name);
  Settle();
  EXPECT_EQ(Count(Table::kBlobs), 1);

  // It gains a reference from the view, and loses that under a later view.
  Copy(Scan(early), 1, 1, absl::StrCat("view: ", early));
  const uint64_t late = OpenView(1);
  client_.Do("remove { directory: 1 name: 'f' }");
  Settle();
  client_.Do("close_view { view: $0 }", early);
  Settle();
  EXPECT_EQ(Count(Table::kBlobs), 1);
  ExpectConsistent(metad_.view());

  Restart();
  EXPECT_EQ(client_.Try("scan_view { view: $0 }", late), ESTALE);
  Settle();
  EXPECT_EQ(Count(Table::kBlobs), 0);
  EXPECT_EQ(Count(Table::kDeferred), 0);
}

TEST_F(SnapshotTest, AViewThatClosesUnderAnImportKeepsItsBlobsUntilTheCommit) {
  FileWithBlob(1, "f");
  const uint64_t view = OpenView(1);
  const std::vector<proto::TreePage> pages = Scan(view);
  client_.Do("remove { directory: 1 name: 'f' }");
  Settle();
  metad_.journal().BeforeNextAppend(
      [&] { metad_.core().tables().views.Close(client_.id(), view); });
  Copy(pages, 1, 1, absl::StrCat("view: ", view));
  Settle();
  EXPECT_EQ(Count(Table::kBlobs), 1);
  EXPECT_EQ(client_.Try("import_entries { view: $0 }", view), ESTALE);
}

TEST_F(SnapshotTest, HoldsBlobsThatWereDeletedBeforeItsScan) {
  const uint64_t directory = client_.MakeDirectory(1, "d");
  FileWithBlob(directory, "f");
  const Contents before = Walk(directory);
  const uint64_t view = OpenView(directory, "s");
  client_.Do("remove { directory: $0 name: 'f' }", directory);
  Settle();
  const std::vector<proto::TreePage> pages = Scan(view);
  ASSERT_EQ(PublishSnapshot(view).error().code(), 0);
  metad_.CutPower();
  ASSERT_EQ(client_.Reconnect(), 0);
  Settle();
  EXPECT_EQ(Count(Table::kBlobs), 2);

  Copy(pages, directory, directory, absl::StrCat("snapshot: ", view));
  client_.Do("delete_snapshot { directory: $0 name: 's' }", directory);
  EXPECT_EQ(client_.Try("import_entries { snapshot: $0 }", view), ESTALE);
  Settle();
  EXPECT_EQ(Walk(directory), before);
  EXPECT_EQ(Count(Table::kBlobs), 1);
}

TEST_F(SnapshotTest, HoldsAreDroppedAcrossRestartsHoweverItEnds) {
  for (int i = 0; i < 1100; ++i) FileWithBlob(1, absl::StrCat(i));
  TakeSnapshot(1, "deleted");
  const uint64_t closed = OpenView(1, "closed");
  Scan(closed);
  Scan(OpenView(1, "interrupted"));
  client_.Do("close_view { view: $0 }", closed);
  client_.Do("delete_snapshot { directory: 1 name: 'deleted' }");
  for (int step = 0; Count(Table::kUnlisted) > 0; ++step) {
    ASSERT_LT(step, 20);
    ASSERT_OK(Reclaim(metad_.core().tables()));
    Restart();
  }
  Settle();
  EXPECT_EQ(Count(Table::kHolds), 0);
  EXPECT_EQ(Count(Table::kReferences), 1100);
}

TEST_F(SnapshotTest, ViewsAreBoundedOpenedOnceAndEndWithTheirClient) {
  FileWithBlob(1, "f");
  TestClient other(metad_);
  const proto::Request open = Parse("sequence: 1000 open_view { inode: 1 }");
  const uint64_t view = other.Call(open).count();
  ASSERT_EQ(other.Reconnect(), 0);
  EXPECT_EQ(other.Call(open).count(), view);
  for (size_t i = 1; i < ViewTable::kMaxPerClient; ++i)
    other.Do("open_view { inode: 1 snapshot_name: 's' }");
  EXPECT_EQ(other.Try("open_view { inode: 1 }"), EMFILE);
  EXPECT_EQ(client_.Try("scan_view { view: $0 }", view), ESTALE);
  client_.Do("remove { directory: 1 name: 'f' }");
  other.Send(Parse<proto::ClientMessage>("goodbye: true"));
  Settle();
  EXPECT_EQ(Count(Table::kBlobs) + Count(Table::kUnlisted), 0);
}

TEST_F(SnapshotTest, IsListedUnderTheLeaseAndKeepsItsDirectory) {
  const uint64_t directory = client_.MakeDirectory(1, "d");
  client_.MakeDirectory(1, "e");
  const uint64_t rival = OpenView(directory, "b");
  TakeSnapshot(directory, "b");
  TakeSnapshot(directory, "a");
  EXPECT_EQ(PublishSnapshot(rival).error().code(), EEXIST);
  EXPECT_EQ(client_.Try("open_view { inode: $0 snapshot_name: 'a' }", directory), EEXIST);
  EXPECT_EQ(client_.Try("open_view { inode: $0 snapshot_name: '..' }", directory), EINVAL);
  EXPECT_EQ(PublishSnapshot(OpenView(1, "unscanned")).error().code(), EINVAL);
  for (const char* call :
       {"remove { directory: 1 name: 'd' is_directory: true }",
        "rename { from_directory: 1 from_name: 'e' to_directory: 1 to_name: 'd' }"}) {
    const proto::Error error = client_.Call(Parse(call)).error();
    EXPECT_EQ(error.code(), ENOTEMPTY);
    EXPECT_THAT(error.message(), HasSubstr("snapshots"));
  }

  TestClient reader(metad_);
  reader.want_leases = true;
  const proto::Response list = reader.Do("list_snapshots { directory: $0 }", directory);
  ASSERT_THAT(list.snapshots(), SizeIs(2));
  EXPECT_EQ(list.snapshots(0).name(), "b");
  const uint64_t deletion =
      client_.Start(Parse("delete_snapshot { directory: $0 name: 'a' }", directory));
  client_.Do("sync {}");
  EXPECT_FALSE(client_.IsAnswered(deletion));
  reader.AnswerRecalls();
  EXPECT_EQ(client_.Await(deletion).node().attr().snapshot_count(), 1);
}

TEST_F(SnapshotTest, NobodyChangesAManifest) {
  const uint64_t manifest = TakeSnapshot(1, "s").manifest();
  for (const char* call :
       {"commit { inode: $0 extents { length: 1 data: 'a' } }",
        "commit { inode: $0 rewrite_of: 2 extents { length: 1 data: 'a' } }",
        "repack { entries { attr { inode: $0 } } }", "set_attr { inode: $0 size: 0 }",
        "link { inode: $0 directory: 1 name: 'm' }"}) {
    EXPECT_EQ(client_.Try(call, manifest), EPERM) << call;
  }
  client_.Do("get_attr { inode: $0 opening: true }", manifest);
  Settle();
  EXPECT_EQ(client_.Stat(manifest).size(), 500);
}

TEST_F(SnapshotTest, AUserReachesOnlyWhatHeMayRead) {
  const uint64_t directory = client_.MakeDirectory(1, "d");
  const uint64_t secret = FileWithBlob(directory, "secret");
  const proto::Snapshot legible = TakeSnapshot(directory, "legible");
  client_.Do("set_attr { inode: $0 mode: 0600 }", secret);
  const proto::Snapshot snapshot = TakeSnapshot(directory, "s");
  const uint64_t roots_view = OpenView(directory);

  client_.credentials.set_uid(5);
  EXPECT_EQ(client_.Try("open_view { inode: $0 snapshot_name: 't' }", directory), EPERM);
  EXPECT_EQ(client_.Try("delete_snapshot { directory: $0 name: 's' }", directory), EPERM);
  EXPECT_EQ(client_.Try("open_view { inode: $0 }", secret), EACCES);
  EXPECT_EQ(client_.Try("scan_view { view: $0 }", roots_view), EACCES);
  const uint64_t view = OpenView(directory);
  EXPECT_THAT(client_.Call(Parse("scan_view { view: $0 }", view)).error().message(),
              HasSubstr("/d/secret"));
  EXPECT_THAT(client_
                  .Do(R"(import_entries { view: $0 entries { directory: 1 name: 'f' attr { size: 1 }
                                             extents { length: 1 blob: 1 } } })",
                      view)
                  .imported()
                  .errors(),
              ElementsAre(EINVAL));
  EXPECT_EQ(client_.Try("get_extents { inode: $0 }", snapshot.manifest()), EACCES);
  client_.Do("get_extents { inode: $0 }", legible.manifest());

  client_.Do("credentials { uid: 0 } set_attr { inode: $0 mode: 0711 }", directory);
  EXPECT_EQ(client_.Try("get_extents { inode: $0 }", legible.manifest()), EACCES);
  EXPECT_EQ(client_.Try("list_snapshots { directory: $0 }", directory), EACCES);
  EXPECT_EQ(client_.Try("import_entries { snapshot: $0 }", snapshot.id()), EACCES);
}

TEST_F(SnapshotTest, TheAuditFindsWhatIsMissingLeakedOrAtOdds) {
  const uint64_t file = client_.MakeFile(1, "f");
  const proto::BlobRecord blob = client_.AppendBlob(file, 10);
  const ChunkCopy first{.target = TargetId(blob.targets(0)), .blob = BlobId(blob.id())};
  const ChunkCopy second{.target = TargetId(blob.targets(1)), .blob = BlobId(blob.id())};
  const ChunkCopy stray{.target = TargetId(1), .blob = BlobId(77)};
  const Inventory inventory = {{first, 10}, {stray, 10}};
  ASSERT_OK_AND_ASSIGN(const Audit audit, AuditStore(metad_.view(), &inventory));
  EXPECT_THAT(audit.faults, IsEmpty());
  EXPECT_THAT(audit.missing, ElementsAre(second));
  EXPECT_THAT(audit.leaked, ElementsAre(stray));

  const std::string key = Key(Table::kReferences, blob.id(), file);
  metad_.Damage(key);
  ASSERT_OK(metad_.journal().Append({{.key = key, .value = std::nullopt}}));
  EXPECT_THAT(AuditStore(metad_.view()).value().faults,
              ElementsAre(HasSubstr("without a reference")));
}

}  // namespace
}  // namespace millrace::metad
