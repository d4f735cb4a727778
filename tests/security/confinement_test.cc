// A token for /teams/a cannot get at /teams/b, although its modes would let anybody.

#include <unistd.h>

#include "tests/security/fixture.h"

namespace millrace {
namespace {

class ConfinementTest : public SecurityTest {
 protected:
  // Every call that names a file, or a directory, in one of its places.
  void ExpectOutOfReach(RawClient& raw, uint64_t directory, uint64_t file) {
    const uint64_t own_directory = Inode("/teams/a");
    const uint64_t own_file = Inode("/teams/a/data");
    for (const char* call : {
             "lookup { directory: $0 name: 'data' }",
             "lookup { directory: $0 name: '..' }",
             "list { directory: $0 }",
             "path_of { directory: $0 }",
             "get_attr { inode: $0 }",
             "create { directory: $0 name: 'x' }",
             "create { directory: $0 unnamed: true }",
             "remove { directory: $0 name: 'data' }",
             "link { inode: $3 directory: $0 name: 'x' }",
             "rename { from_directory: $0 from_name: 'data' to_directory: $2 to_name: 'x' }",
             "rename { from_directory: $2 from_name: 'data' to_directory: $0 to_name: 'x' }",
             "open_view { inode: $0 }",
             "list_snapshots { directory: $0 }",
             "delete_snapshot { directory: $0 name: 'v1' }",
             "publish_tree { tree: $3 directory: $0 }",
             "get_attr { inode: $1 }",
             "get_extents { inode: $1 }",
             "set_attr { inode: $1 size: 0 }",
             "set_xattr { inode: $1 name: 'user.x' value: 'x' }",
             "get_xattr { inode: $1 name: 'user.x' }",
             "list_xattrs { inode: $1 }",
             "link { inode: $1 directory: $2 name: 'x' }",
             "commit { inode: $1 extents { length: 1 data: 'x' } }",
             "fallocate { inode: $1 length: 1 punch: true }",
             "lock { inode: $1 lock { type: SHARED end: 1 } }",
             "copy_range { from_inode: $1 to_inode: $3 length: 1 }",
             "copy_range { from_inode: $3 to_inode: $1 length: 1 }",
             "open_view { inode: $1 }",
             "repack { entries { attr { inode: $1 } } }",
             "publish_tree { tree: $1 directory: $2 name: 'x' }",
         }) {
      EXPECT_THAT(raw.Ask(call, directory, file, own_directory, own_file),
                  FailsSaying(EACCES, "outside"))
          << call;
    }
    const auto imported = raw.Ask(R"(import_entries {
        entries { directory: $0 name: 'x' }
        entries { directory: $2 name: 'x' attr { inode: $1 } }
        entries { continuation: true attr { inode: $1 } } })",
                                  directory, file, own_directory);
    EXPECT_THAT(imported.value().response.imported().errors(),
                testing::ElementsAre(EACCES, EACCES, EACCES));
  }

  void Link(std::string_view file, std::string_view directory, std::string_view name) {
    ASSERT_OK(admin_.Ask("link { inode: $0 directory: $1 name: '$2' }", Inode(file),
                         Inode(directory), name));
  }

  const ClusterConfig token_ = TokenOfA();
  const Client team_ = ConnectWith(token_).value();
  RawClient raw_{token_};
};

TEST_F(ConfinementTest, EverythingWorksInsideUnderItsFullName) {
  EXPECT_THAT(team_.MakeDirectory("/teams/a"), FailsWith(EEXIST));
  ASSERT_OK(team_.MakeDirectory("/teams/a/run"));
  ASSERT_OK(WriteFile(team_, "/teams/a/run/large", ours_));
  ASSERT_OK_AND_ASSIGN(File tiny, team_.OpenAtomic("/teams/a/run/tiny"));
  ASSERT_OK(tiny.Write(0, std::string_view("tiny")));
  ASSERT_OK(tiny.Close());
  ASSERT_OK(team_.CreateSnapshot("/teams/a/run", "v1"));
  ASSERT_OK(team_.Clone("/teams/a/run/.snapshots/v1", "/teams/a/from-snapshot"));
  ASSERT_OK(team_.Clone("/teams/a/run", "/teams/a/from-live"));
  ASSERT_OK(team_.Rename("/teams/a/run/large", "/teams/a/moved"));
  ASSERT_OK(team_.RestoreSnapshot("/teams/a/run", "v1"));
  for (const std::string tree : {"run", "run/.snapshots/v1", "from-snapshot", "../a/from-live"}) {
    EXPECT_TRUE(Holds(ReadFile(team_, "/teams/a/" + tree + "/large"), ours_));
    EXPECT_TRUE(Holds(ReadFile(team_, "/teams/a/" + tree + "/tiny"), "tiny"));
  }
  EXPECT_OK(team_.DeleteSnapshot("/teams/a/run", "v1"));
}

TEST_F(ConfinementTest, ByPathsAndDots) {
  for (const char* path : {"/teams/b/data", "/teams/a/../b/data", "/teams/absent"}) {
    EXPECT_THAT(team_.Stat(path), FailsWith(EACCES)) << path;
  }
  EXPECT_THAT(raw_.Ask("lookup { directory: 1 name: 'absent' }"), FailsWith(EACCES));
  EXPECT_THAT(team_.List("/teams"), FailsWith(EACCES));
  EXPECT_THAT(team_.List("/"), FailsWith(EACCES));
  const uint64_t above =
      raw_.Ask("lookup { directory: $0 name: '..' }", Inode("/teams/a")).value().node->id().value();
  EXPECT_THAT(raw_.Ask("lookup { directory: $0 name: 'b' }", above), FailsWith(EACCES));
  EXPECT_THAT(raw_.Ask("set_attr { inode: $0 mtime_now: true atime_now: true }", above),
              FailsWith(EACCES));
}

TEST_F(ConfinementTest, BySymbolicLinks) {
  ASSERT_OK(team_.MakeSymlink("/teams/b/data", "/teams/a/absolute"));
  ASSERT_OK(team_.MakeSymlink("../b", "/teams/a/relative"));
  EXPECT_THAT(team_.Open("/teams/a/absolute"), FailsWith(EACCES));
  EXPECT_THAT(team_.Open("/teams/a/relative/data"), FailsWith(EACCES));
}

TEST_F(ConfinementTest, ByRenames) {
  EXPECT_THAT(team_.Rename("/teams/a/data", "/teams/out"), FailsWith(EACCES));
  EXPECT_THAT(team_.Rename("/teams/a", "/teams/c"), FailsWith(EACCES));
  EXPECT_THAT(team_.Rename("/teams/b", "/teams/a/b"), FailsWith(EACCES));

  // What is moved out goes out of reach at once, though metad had found it within.
  ASSERT_OK(client_.MakeDirectory("/teams/a/sub"));
  ASSERT_OK(WriteFile(client_, "/teams/a/sub/data", "x"));
  const uint64_t file = Inode("/teams/a/sub/data");
  ASSERT_OK(raw_.Ask("get_attr { inode: $0 }", file));
  ASSERT_OK(client_.Rename("/teams/a/sub", "/teams/b/sub"));
  ExpectOutOfReach(raw_, Inode("/teams/b/sub"), file);

  ASSERT_OK(client_.Rename("/teams/a", "/teams/old"));
  ASSERT_OK(WriteFile(client_, "/teams/a", "another's"));
  EXPECT_THAT(raw_.Ask("lookup { directory: $0 name: 'a' }", Inode("/teams")), FailsWith(EACCES));
  EXPECT_OK(raw_.Ask("lookup { directory: $0 name: 'old' }", Inode("/teams")));
  ASSERT_OK(client_.Rename("/teams/old", "/moved"));
  EXPECT_TRUE(Holds(ReadFile(team_, "/moved/data"), ours_));
  EXPECT_THAT(team_.Stat("/teams/b"), FailsWith(EACCES));
}

TEST_F(ConfinementTest, ByGuessedInodeNumbers) {
  ExpectOutOfReach(raw_, Inode("/teams/b"), Inode("/teams/b/data"));
  RawClient mount(Token("root: $0", Inode("/teams/a")));
  ExpectOutOfReach(mount, Inode("/teams/b"), Inode("/teams/b/data"));
}

TEST_F(ConfinementTest, AUserCannotGuessItsWayIntoAPrivateDirectory) {
  RawClient user(Token(kUser));
  ASSERT_OK(client_.MakeDirectory("/teams/b/open"));
  Chmod("/teams/b/open", 0777);
  ASSERT_OK(user.Ask("get_attr { inode: $0 }", Inode("/teams/b/data")));
  Chmod("/teams/b", 0700);
  ExpectOutOfReach(user, Inode("/teams/b/open"), Inode("/teams/b/data"));
}

TEST_F(ConfinementTest, ByNarrowingToAnotherDirectory) {
  const auto narrowed = [&](const ClusterConfig& token, std::string_view path) {
    return token.WithToken(
        NarrowToken(token.token, FromText<proto::Claims>("root: $0", Inode(path))).value());
  };
  ASSERT_OK(client_.MakeDirectory("/teams/b/open"));
  RawClient aside(narrowed(token_, "/teams/b"));
  EXPECT_THAT(aside.Ask("get_attr { inode: $0 }", Inode("/teams/b")), FailsWith(EACCES));
  RawClient above(narrowed(token_, "/teams"));
  ExpectOutOfReach(above, Inode("/teams/b"), Inode("/teams/b/data"));
  Chmod("/teams/b", 0700);
  RawClient behind(narrowed(Token(kUser), "/teams/b/open"));
  EXPECT_THAT(behind.Ask("get_attr { inode: $0 }", Inode("/teams/b/open")), FailsWith(EACCES));
}

TEST_F(ConfinementTest, AFileWithSeveralNamesIsWithinReachWhileOneOfThemIs) {
  const uint64_t file = Inode("/teams/b/data");
  const auto is_within_reach = [&] { return raw_.Ask("get_attr { inode: $0 }", file).ok(); };
  Link("/teams/b/data", "/teams/b", "second");
  ExpectOutOfReach(raw_, Inode("/teams/b"), file);
  Link("/teams/b/data", "/teams/a", "third");
  Link("/teams/b/data", "/teams/a", "fourth");
  EXPECT_TRUE(Holds(ReadFile(team_, "/teams/a/third"), theirs_));
  ASSERT_OK(client_.Unlink("/teams/a/third"));
  EXPECT_TRUE(is_within_reach());
  ASSERT_OK(client_.Rename("/teams/a/fourth", "/teams/b/fourth"));
  EXPECT_FALSE(is_within_reach());
  ASSERT_OK(client_.Rename("/teams/b/second", "/teams/a/second"));
  EXPECT_TRUE(is_within_reach());
}

TEST_F(ConfinementTest, AFileWithoutANameIsOnlyForThoseWhoCouldReachItsLast) {
  ASSERT_OK(team_.MakeDirectory("/teams/a/sub"));
  const uint64_t directory = Inode("/teams/a/sub");
  ASSERT_OK_AND_ASSIGN(const File own, team_.Open("/teams/a/sub/f", O_RDWR | O_CREAT));
  ASSERT_OK_AND_ASSIGN(const File other, client_.Open("/teams/b/data"));
  ASSERT_OK(client_.Unlink("/teams/b/data"));
  ASSERT_OK(client_.Unlink("/teams/a/sub/f"));
  ASSERT_OK(client_.RemoveDirectory("/teams/a/sub"));
  ASSERT_TRUE(Eventually([&] { return !admin_.Ask("get_attr { inode: $0 }", directory).ok(); }));

  ASSERT_OK(own.Write(0, ours_));
  ASSERT_OK(own.Flush());
  EXPECT_TRUE(Holds(ReadAt(own, 0, ours_.size()), ours_));
  ExpectOutOfReach(raw_, Inode("/teams/b"), other.Stat().value().inode);
}

TEST_F(ConfinementTest, BySnapshotsAndClones) {
  ASSERT_OK(client_.CreateSnapshot("/teams", "all"));
  ASSERT_OK(client_.CreateSnapshot("/teams/b", "v1"));
  for (const char* path :
       {"/teams/.snapshots/all/b/data", "/teams/b/.snapshots/v1/data", "/teams/b/data"}) {
    EXPECT_THAT(team_.Open(path), FailsWith(EACCES)) << path;
    EXPECT_THAT(team_.Clone(path, "/teams/a/copy"), FailsWith(EACCES)) << path;
  }
  EXPECT_THAT(team_.Clone("/teams/a/data", "/teams/copy"), FailsWith(EACCES));
  for (const char* path : {"/teams", "/teams/b"}) {
    const proto::Snapshot snapshot =
        admin_.Ask("list_snapshots { directory: $0 }", Inode(path)).value().response.snapshots(0);
    ExpectOutOfReach(raw_, Inode("/teams/b"), snapshot.manifest());
    EXPECT_THAT(raw_.Ask("import_entries { snapshot: $0 }", snapshot.id()), FailsWith(EACCES));
  }
  const uint64_t view = admin_.Ask("open_view { inode: 1 }").value().response.count();
  EXPECT_THAT(raw_.Ask("scan_view { view: $0 }", view), FailsWith(ESTALE));
}

TEST_F(ConfinementTest, AManifestIsOnlyForWhoeverMayReadAllOfItsTree) {
  ASSERT_OK(client_.CreateSnapshot("/teams/a", "open"));
  ASSERT_OK(WriteFile(client_, "/teams/a/secret", "inline, and so in the manifest"));
  Chmod("/teams/a/secret", 0640);
  ASSERT_OK(client_.CreateSnapshot("/teams/a", "guarded"));
  EXPECT_TRUE(Holds(ReadFile(team_, "/teams/a/.snapshots/open/data"), ours_));
  EXPECT_THAT(team_.Open("/teams/a/.snapshots/guarded/data"),
              FailsSaying(EACCES, "through a mount"));

  const uint64_t manifest = admin_.Ask("list_snapshots { directory: $0 }", Inode("/teams/a"))
                                .value()
                                .response.snapshots(1)
                                .manifest();
  EXPECT_EQ(raw_.Ask("get_attr { inode: $0 }", manifest).value().node->map, nullptr);
  EXPECT_THAT(raw_.Ask("open_view { inode: $0 }", manifest), FailsWith(EACCES));
  EXPECT_THAT(raw_.Ask("copy_range { from_inode: $0 to_inode: $1 length: 9 }", manifest,
                       Inode("/teams/a/data")),
              FailsWith(EACCES));

  const Client member =
      ConnectWith(Token("user { uid: 1000 gid: 1000 groups: $0 }", getegid())).value();
  EXPECT_OK(member.Open("/teams/a/.snapshots/guarded/secret"));
}

}  // namespace
}  // namespace millrace
