// A valid token gets from the targets only the bytes that metad has given it.

#include "absl/strings/str_cat.h"
#include "tests/security/fixture.h"

namespace millrace {
namespace {

class GrantsTest : public SecurityTest {
 protected:
  // Makes /teams/a/`name` the middle of a blob whose other bytes are team b's, as in a pack.
  client::Extent ShareABlob(const std::string& name, size_t offset = 2 * size_t{kFrameSize}) {
    const uint64_t part =
        admin_.Ask("create { directory: $0 name: '$1' mode: 0666 }", Inode("/teams/a"), name)
            .value()
            .node->id()
            .value();
    CHECK_OK(admin_.Ask("copy_range { from_inode: $0 from_offset: $1 to_inode: $2 length: 4096 }",
                        Inode("/teams/b/data"), offset, part));
    return raw_.FirstExtent(part);
  }

  RawClient raw_{TokenOfA()};
};

TEST_F(GrantsTest, AGuessedBlobCannotBeReadListedReportedOrCommitted) {
  client::Extent guess = admin_.FirstExtent(Inode("/teams/b/data"));
  const uint64_t blob = guess.blob->id.value();
  const client::Extent own = raw_.FirstExtent(Inode("/teams/a/data"));
  for (const Grant& grant : {Grant(), own.grant, Grant::Whole()}) {
    guess.grant = grant;
    EXPECT_THAT(raw_.Read(guess), FailsSaying(EACCES, "no grant"));
  }
  EXPECT_THAT(
      raw_.Call(guess.blob->targets[0], FromText<proto::ChunkRequest>("list { blob: $0 }", blob)),
      FailsWith(EACCES));
  EXPECT_THAT(raw_.Ask("report_bad_chunk { blob: $0 target: 1 }", blob), FailsWith(EACCES));
  const uint64_t file = Inode("/teams/a/data");
  EXPECT_THAT(raw_.Ask("commit { inode: $0 extents { length: 9 blob: $1 } }", file, blob),
              FailsWith(EINVAL));
  EXPECT_THAT(
      raw_.Ask("commit { inode: $0 blobs { id: $1 size: 9 } extents { length: 9 blob: $1 } }", file,
               blob),
      testing::Not(IsOk()));
  EXPECT_TRUE(Holds(raw_.Read(raw_.FirstExtent(file)), ours_));
}

TEST_F(GrantsTest, AnotherClientsAllocationCannotBeWrittenOrCommitted) {
  constexpr std::string_view kAllocate = "allocate { layout { copies: 3 chunk_size: 65536 } }";
  const proto::BlobRecord theirs = admin_.Ask(kAllocate).value().response.allocated(0);
  const proto::BlobRecord own = raw_.Ask(kAllocate).value().response.allocated(0);
  const auto write = [&](uint64_t blob, int generation) {
    return raw_.Call(
        TargetId(1),
        FromText<proto::ChunkRequest>(
            "write { chunks { blob: $0 generation: $1 length: 1 checksums: 0 grant: $2 } }", blob,
            generation, own.write_grant()));
  };
  EXPECT_THAT(write(theirs.id(), 1), FailsWith(EACCES));
  EXPECT_THAT(write(own.id(), 2), FailsWith(EACCES));  // No order would delete it.
  EXPECT_THAT(write(own.id(), 1).message(), testing::HasSubstr("checksums"));
  EXPECT_THAT(
      raw_.Ask("commit { inode: $0 blobs { id: $1 size: 9 } extents { length: 9 blob: $1 } }",
               Inode("/teams/a/data"), theirs.id()),
      testing::Not(IsOk()));
}

TEST_F(GrantsTest, NeighboursInABlobCannotBeRead) {
  const client::Extent own = ShareABlob("part");
  EXPECT_TRUE(Holds(raw_.Read(own), theirs_.substr(own.blob_offset, own.length)));
  client::Extent wider = own;
  ++wider.length;
  EXPECT_THAT(raw_.Read(wider), FailsSaying(EACCES, "beyond its grant"));
  ++wider.grant.end;
  EXPECT_THAT(raw_.Read(wider), FailsSaying(EACCES, "no grant"));
  client::Extent earlier = own;
  earlier.blob_offset -= kFrameSize;
  EXPECT_THAT(raw_.Read(earlier), FailsSaying(EACCES, "beyond its grant"));
}

TEST_F(GrantsTest, NeighboursInABlobCannotBeCloned) {
  const client::Extent own = ShareABlob("part");
  const uint64_t view =
      raw_.Ask("open_view { inode: $0 }", Inode("/teams/a/part")).value().response.count();
  const auto import = [&](uint64_t offset, uint32_t grant_begin) {
    return raw_
        .Ask(R"(import_entries { view: $0 replace: true entries {
                         directory: $1 name: 'copy' attr { size: 4096 }
                         extents { length: 4096 blob: $2 blob_offset: $3 grant { begin: $4 end: $5 tag: $6 } } } })",
             view, Inode("/teams/a"), own.blob->id.value(), offset, grant_begin, own.grant.end,
             own.grant.tag)
        .value()
        .response.imported()
        .errors(0);
  };
  EXPECT_EQ(import(0, own.grant.begin), EACCES);
  EXPECT_EQ(import(0, 0), EACCES);
  EXPECT_EQ(import(own.blob_offset, own.grant.begin), 0);
}

TEST_F(GrantsTest, AGrantInACompressedBlobReachesOnlyItsSegments) {
  ASSERT_OK(client_.SetLayout(
      "/teams/b", {.copies = 1, .chunk_size = kDefaultChunkSize, .codec = Codec::kZstd}));
  std::string text = Noise(3, 8 * kMaxSegmentSize);
  for (char& letter : text) letter = static_cast<char>('a' + (letter & 15));
  ASSERT_OK(client_.Unlink("/teams/b/data"));
  ASSERT_OK(WriteFile(client_, "/teams/b/data", text));
  const client::Extent own = ShareABlob("part", 4 * size_t{kMaxSegmentSize});
  ASSERT_NE(own.segments, nullptr);
  const ByteRange stored = own.segments->stored();
  const auto read = [&](uint64_t offset, uint64_t length) {
    return raw_.Read(
        {.length = length, .blob = own.blob, .blob_offset = offset, .grant = own.grant});
  };
  EXPECT_OK(read(stored.offset, stored.length));
  EXPECT_THAT(read(stored.offset - kFrameSize, 1), FailsWith(EACCES));
  EXPECT_THAT(read(stored.end() + kFrameSize, 1), FailsWith(EACCES));

  const uint64_t view =
      raw_.Ask("open_view { inode: $0 }", Inode("/teams/a/part")).value().response.count();
  const auto import = [&](uint64_t offset) {
    return raw_
        .Ask(R"(import_entries { view: $0 replace: true entries {
                  directory: $1 name: 'copy' attr { size: 4096 }
                  extents { length: 4096 blob: $2 blob_offset: $3 grant { begin: $4 end: $5 tag: $6 } } } })",
             view, Inode("/teams/a"), own.blob->id.value(), offset, own.grant.begin, own.grant.end,
             own.grant.tag)
        .value()
        .response.imported()
        .errors(0);
  };
  EXPECT_EQ(import(stored.offset), EACCES);  // The grant counts stored bytes, and extents do not.
  EXPECT_EQ(import(own.blob_offset), 0);
}

TEST_F(GrantsTest, SegmentsThatDoNotDescribeTheirBlobAreRefused) {
  for (const std::string_view segments :
       {"", "plain_lengths: 9000", "plain_lengths: 9000 stored_lengths: 99",
        "plain_lengths: 100 stored_lengths: 100", "plain_lengths: 200 stored_lengths: 100",
        "plain_lengths: 99000 stored_lengths: 100",
        "plain_begin: 1 plain_lengths: 9000 stored_lengths: 100"}) {
    const uint64_t blob = raw_.Ask("allocate { layout { copies: 1 chunk_size: 65536 } }")
                              .value()
                              .response.allocated(0)
                              .id();
    EXPECT_THAT(raw_.Ask("commit { inode: $0 blobs { id: $1 size: 100 segments { $2 } } "
                         "extents { length: 9 blob: $1 } }",
                         Inode("/teams/a/data"), blob, segments),
                FailsSaying(EINVAL, "segments"))
        << segments;
  }
}

TEST_F(GrantsTest, ClonedTinyFilesShareNoFrameWithThoseOfOtherReaders) {
  ASSERT_OK(client_.MakeDirectory("/teams/b/tiny"));
  for (int i = 0; i < 20; ++i) {
    const std::string path = absl::StrCat("/teams/b/tiny/", i);
    ASSERT_OK(WriteFile(client_, path, std::string(500, i == 0 ? '+' : '#')));
    Chmod(path, i == 0 ? 0644 : 0600);
  }
  ASSERT_OK(client_.CreateSnapshot("/teams/b/tiny", "v1"));
  ASSERT_OK(client_.Clone("/teams/b/tiny/.snapshots/v1", "/teams/a/clone"));
  client::Extent frame = raw_.FirstExtent(Inode("/teams/a/clone/0"));
  ASSERT_NE(frame.blob, nullptr);
  frame.blob_offset = uint64_t{frame.grant.begin} * kFrameSize;
  frame.length =
      std::min(uint64_t{frame.grant.end} * kFrameSize, frame.blob->size) - frame.blob_offset;
  ASSERT_OK_AND_ASSIGN(const std::string bytes, raw_.Read(frame));
  EXPECT_EQ(std::ranges::count(bytes, '+'), 500);
  EXPECT_EQ(std::ranges::count(bytes, '#'), 0);
}

TEST_F(GrantsTest, WithAnErasureCodeAGrantReachesAsFarAsRebuildingNeeds) {
  constexpr uint32_t kChunk = 64 * kKiB;
  const std::string large = Noise(3, 4 * size_t{kChunk});
  ASSERT_OK(client_.Unlink("/teams/b/data"));
  ASSERT_OK(client_.SetLayout("/teams/b", {.copies = 2, .chunk_size = kChunk, .data_shards = 2}));
  ASSERT_OK(WriteFile(client_, "/teams/b/data", large));
  const client::Extent own = ShareABlob("part", 3 * size_t{kChunk});
  ASSERT_EQ(own.blob->data_shards, 2);
  for (const uint32_t offset : {0U, kChunk, (2 * kChunk) + kFrameSize, (3 * kChunk) + kFrameSize}) {
    client::Extent other = own;
    other.blob_offset = offset;
    EXPECT_THAT(raw_.Read(other), FailsWith(EACCES)) << offset;
  }
  const TargetId holder = own.blob->TargetsOf(own.blob->stripes().ChunkOfPiece(3))[0];
  cluster_.StopTarget(holder.value() - 1);
  EXPECT_TRUE(Holds(raw_.Read(own), large.substr(own.blob_offset, own.length)));
}

}  // namespace
}  // namespace millrace
