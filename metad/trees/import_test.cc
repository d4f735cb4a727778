#include <sys/stat.h>

#include "metad/trees/tree_fixture.h"

namespace millrace::metad {
namespace {

using testing::ElementsAre;
using testing::SizeIs;

class ImportTest : public TreeTest {
 protected:
  using TreeTest::TreeTest;

  template <typename... Arguments>
  proto::Imported Import(std::string_view text, const Arguments&... arguments) {
    return client_.Do("import_entries { $0 }", absl::Substitute(text, arguments...)).imported();
  }
};

TEST_F(ImportTest, MakesATreeWithItsAttributes) {
  const uint64_t version = client_.Stat(1).version();
  const proto::Imported made = Import(R"(
      entries { directory: 1 name: 'd' attr { mode: 040550 uid: 7 gid: 8 mtime: 11 } }
      entries { name: 'f' attr { mode: 0104755 size: 9 atime: 12 } extents { offset: 2 length: 2 data: 'hi' }
                xattrs { name: 'user.a' value: 'b' } }
      entries { name: 'l' attr { mode: 0120000 link_target: 'f' } }
      entries { name: 'e' attr { mode: 040700 layout { copies: 1 chunk_size: 65536 } } }
      in_entry: [0, 1, 1, 1])");
  ASSERT_THAT(made.errors(), ElementsAre(0, 0, 0, 0));
  EXPECT_EQ(client_.Stat(1).version(), version + 2);
  Restart();
  const proto::Attr directory = client_.Stat(Lookup(1, "d"));
  EXPECT_THAT((std::vector<uint64_t>{directory.mode(), directory.uid(), directory.gid(),
                                     directory.nlink(), directory.size()}),
              ElementsAre(040550, 7, 8, 3, 3));
  EXPECT_EQ(directory.mtime(), 11);
  EXPECT_EQ(Walk(directory.inode())["f"], absl::StrCat(0104755, " 2+2=0@0hi"));
  EXPECT_EQ(client_.Do("get_xattr { inode: $0 name: 'user.a' }", made.inodes(1)).value(), "b");
  EXPECT_EQ(client_.Stat(made.inodes(1)).layout().copies(), 2);
  EXPECT_EQ(client_.Stat(made.inodes(2)).link_target(), "f");
  EXPECT_EQ(client_.Stat(made.inodes(3)).layout().copies(), 1);
  EXPECT_EQ(metad_.Status().inodes(), 5);
}

TEST_F(ImportTest, ABadEntryFailsAlone) {
  const uint64_t blob = client_.AppendBlob(client_.MakeFile(1, "taken"), 10).id();
  const std::vector<std::pair<std::string, int>> cases = {
      {"name: 'taken'", EEXIST},
      {"name: '..'", EINVAL},
      {"name: 'a/b'", EINVAL},
      {"name: '.snapshots'", EPERM},
      {"name: 'x' attr { mode: 0170000 }", EINVAL},
      {"name: 'x' attr { mode: 0120000 }", ENOENT},
      {"name: 'x' attr { inode: 1 }", EPERM},
      {"name: 'x' attr { inode: 999 }", ESTALE},
      {"name: 'x' attr { layout { copies: 99 } }", EINVAL},
      {"name: 'x' attr { access_acl: 'x' }", EINVAL},
      {"name: 'x' xattrs { name: 'other.a' }", EOPNOTSUPP},
      {"name: 'x' xattrs { name: 'user.a' } xattrs { name: 'user.a' }", EINVAL},
      {"name: 'x' extents { length: 1 data: 'a' }", EINVAL},
      {"name: 'x' attr { size: 5 } extents { length: 2 data: 'ab' } extents { offset: 1 length: 1 "
       "data: 'a' }",
       EINVAL},
      {absl::StrCat("name: 'x' attr { size: 5 } extents { length: 5 blob: ", blob, " }"), EINVAL},
      {"name: 'good'", 0},
      {"name: 'good'", EEXIST}};
  std::string entries;
  for (const auto& [text, error] : cases)
    absl::StrAppend(&entries, "entries { directory: 1 ", text, " }");
  const proto::Imported made = Import("$0", entries);
  ASSERT_THAT(made.errors(), SizeIs(cases.size()));
  for (int i = 0; i < made.errors_size(); ++i)
    EXPECT_EQ(made.errors(i), cases[i].second) << cases[i].first;
  EXPECT_THAT(Walk(1), SizeIs(2));
  EXPECT_THAT(
      Import(R"(entries { directory: 1 name: 'f' } entries { name: 'a' } entries { name: 'b' }
                        entries { name: 'c' } in_entry: [0, 1, 2, 4])")
          .errors(),
      ElementsAre(0, ENOTDIR, ENOENT, EINVAL));
  EXPECT_EQ(client_.Try("import_entries { entries {} in_entry: [0, 0] }"), EINVAL);
  EXPECT_EQ(client_.Try("import_entries { blobs { id: $0 size: 1 } }", blob), EINVAL);
}

TEST_F(ImportTest, AUserGivesNothingAwayAndKeepsToHisPermissions) {
  const uint64_t closed = client_.MakeDirectory(1, "closed");
  const uint64_t theirs = client_.MakeFile(1, "theirs");
  client_.Do("set_attr { inode: 1 mode: 01777 }");
  client_.credentials = Parse<proto::Credentials>("uid: 5 gid: 6");
  const proto::Imported made = Import(R"(replace: true
      entries { directory: 1 name: 'f' attr { mode: 0106755 } xattrs { name: 'security.capability' } }
      entries { directory: $0 name: 'f' }
      entries { directory: 1 name: 'theirs' }
      entries { directory: 1 name: 'pin' attr { inode: $1 } }
      entries { continuation: true attr { inode: $1 } }
      entries { directory: 1 name: 'disk' attr { mode: 060600 rdev: 1 } })",
                                      closed, theirs);
  ASSERT_THAT(made.errors(), ElementsAre(0, EACCES, EPERM, EPERM, EPERM, EPERM));
  const proto::Attr file = client_.Stat(made.inodes(0));
  EXPECT_THAT((std::vector{file.mode(), file.uid(), file.gid(), file.xattr_count()}),
              ElementsAre(0100755, 5, 6, 0));
}

TEST_F(ImportTest, ReplacesAsRenameDoesAndLinks) {
  FileWithBlob(1, "old");
  const uint64_t directory = client_.MakeDirectory(1, "d");
  const uint64_t kept = client_.MakeFile(1, "kept");
  const proto::Imported made = Import(R"(replace: true
      entries { directory: 1 name: 'old' }
      entries { directory: 1 name: 'd' attr { mode: 040700 } }
      entries { name: 'link' attr { inode: $0 } }
      entries { directory: 1 name: 'd' }
      entries { directory: 1 name: 'kept' attr { mode: 040700 } }
      in_entry: [0, 0, 2, 0, 0])",
                                      kept);
  EXPECT_THAT(made.errors(), ElementsAre(0, 0, 0, EISDIR, ENOTDIR));
  EXPECT_EQ(Lookup(directory, "link"), kept);
  EXPECT_EQ(client_.Stat(kept).nlink(), 2);
  Settle();
  EXPECT_EQ(Count(Table::kBlobs), 0);
}

TEST_F(ImportTest, WaitsForRecallsAndTakesEffectOnce) {
  TestClient reader(metad_);
  reader.want_leases = true;
  reader.Do("lookup { directory: 1 name: 'f' }");
  const proto::Request request =
      Parse("sequence: 100 import_entries { entries { directory: 1 name: 'f' } }");
  client_.Start(request);
  EXPECT_FALSE(client_.IsAnswered(100));
  reader.AnswerRecalls();
  const uint64_t file = client_.Await(100).imported().inodes(0);
  Restart();
  EXPECT_THAT(client_.Call(request).imported().inodes(), ElementsAre(file));
  EXPECT_EQ(Count(Table::kInodes), 2);
}

TEST_F(ImportTest, AFileWithItsExtentInItsInodeCanBeEdited) {
  const std::vector<uint64_t> files = ImportPack(1, 4);
  EXPECT_EQ(Count(Table::kExtents), 0);
  client_.Do("commit { inode: $0 extents { offset: 500 length: 1 data: 'a' } }", files[0]);
  client_.Do("commit { inode: $0 extents { offset: 100 length: 1 data: 'b' } }", files[1]);
  client_.Do("commit { inode: $0 extents { offset: 50 length: 1 data: 'c' } }", files[2]);
  client_.Do("set_attr { inode: $0 size: 0 }", files[3]);
  Contents contents = Walk(1);
  EXPECT_EQ(contents["0"], "33188 0+100=1@0 500+1=0@0a");
  EXPECT_EQ(contents["1"], "33188 0+100=1@100 100+1=0@0b");
  EXPECT_EQ(contents["2"], "33188 0+50=1@200 50+1=0@0c 51+49=1@251");
  EXPECT_EQ(contents["3"], "33188");
}

TEST_F(ImportTest, AnUnnamedFileReplacesANameOrIsFreed) {
  FileWithBlob(1, "f");
  const uint64_t named = Unnamed(1, S_IFREG | 0644);
  const uint64_t dropped = Unnamed(1, S_IFREG | 0644);
  client_.AppendBlob(dropped, 10);
  Restart();
  Settle({named, dropped});
  constexpr std::string_view kLink = "link { inode: $0 directory: 1 name: 'f' replace: $1 }";
  EXPECT_EQ(client_.Try(kLink, named, false), EEXIST);
  {
    TestClient other(metad_);
    EXPECT_EQ(other.Try(kLink, named, true), ENOENT);
    other.Send(Parse<proto::ClientMessage>("goodbye: true"));
  }
  EXPECT_EQ(client_.Do(kLink, named, true).node().attr().parent(), 1);
  Settle();
  EXPECT_EQ(Lookup(1, "f"), named);
  EXPECT_EQ(Count(Table::kInodes), 2);
  EXPECT_EQ(Count(Table::kBlobs), 0);
}

TEST_F(ImportTest, AnUnnamedFileOutlivesTheRenewalThatComesBeforeARetry) {
  const uint64_t file = Unnamed(1, S_IFREG | 0644);
  ASSERT_EQ(client_.Reconnect(), 0);
  client_.Renew();
  metad_.ReclaimAll();
  Settle({file});
  EXPECT_EQ(client_.Stat(file).inode(), file);
}

TEST_F(ImportTest, NoCallMakesTheReservedName) {
  const uint64_t file = client_.MakeFile(1, "f");
  EXPECT_EQ(client_.Try("create { directory: 1 name: '.snapshots' }"), EPERM);
  EXPECT_EQ(client_.Try("link { inode: $0 directory: 1 name: '.snapshots' }", file), EPERM);
  EXPECT_EQ(
      client_.Try(
          "rename { from_directory: 1 from_name: 'f' to_directory: 1 to_name: '.snapshots' }"),
      EPERM);
  EXPECT_EQ(
      client_.Try("publish_tree { tree: $0 directory: 1 name: '.snapshots' }", Unnamed(1, S_IFDIR)),
      EPERM);
}

class CollidingImportTest : public ImportTest {
 protected:
  CollidingImportTest() : ImportTest(/*name_hash_bits=*/3) {}
};

TEST_F(CollidingImportTest, NamesShareBuckets) {
  const uint64_t tree = Unnamed(1, S_IFDIR | 0755);
  client_.MakeFile(tree, "first");
  ImportPack(tree, 200);
  EXPECT_THAT(Walk(tree), SizeIs(201));
  Settle();
  EXPECT_EQ(Count(Table::kEntries), 0);
}

}  // namespace
}  // namespace millrace::metad
