#include "client/manifest/manifest.h"

#include <sys/stat.h>

#include <map>
#include <random>

#include "absl/strings/str_cat.h"
#include "client/manifest/builder.h"
#include "common/testing.h"

namespace millrace::client {
namespace {

using manifest_format::Footer;

proto::BlobRecord BlobOf(uint64_t id, uint64_t size) {
  proto::BlobRecord blob;
  blob.set_id(id);
  blob.set_size(size);
  blob.set_chunk_size(kMiB);
  blob.set_copies(2);
  blob.set_generation(1);
  for (uint32_t i = 0; i < 16; ++i) blob.add_targets(1 + ((id + i) % 100));
  return blob;
}

proto::TreeEntry NewEntry(uint64_t directory, std::string_view name, uint64_t inode,
                          uint32_t mode) {
  proto::TreeEntry entry;
  entry.set_directory(directory);
  entry.set_name(name);
  entry.mutable_attr()->set_inode(inode);
  entry.mutable_attr()->set_mode(mode);
  entry.mutable_attr()->set_nlink(1);
  return entry;
}

// A random tree, as a map from paths to entries, and its manifest.
class Tree {
 public:
  Tree(uint64_t seed, int size) : random_(seed) {
    entries[""] = NewEntry(0, "", 1, S_IFDIR | 0755);
    std::vector<std::string> order = {""};
    std::vector<std::string> directories = {""};
    for (uint64_t inode = 2; std::ssize(order) < size; ++inode) {
      const std::string& above = directories[Below(directories.size())];
      // These lie on both sides of the slash, where the orders of names and of paths part.
      std::string name = "a";
      for (uint64_t i = Below(4); i > 0; --i) name += " -.0a\xff"[Below(6)];
      const std::string path = above.empty() ? name : absl::StrCat(above, "/", name);
      if (entries.contains(path)) continue;
      proto::TreeEntry entry = RandomEntry(inode);
      const proto::TreeEntry& other = entries[order[Below(order.size())]];
      if (other.attr().nlink() > 1) entry = other;
      entry.set_directory(entries[above].attr().inode());
      entry.set_name(name);
      ++names[entry.attr().inode()];
      if (S_ISDIR(entry.attr().mode())) directories.push_back(path);
      entries[path] = entry;
      order.push_back(path);
    }
    Build(order);
  }

  std::map<std::string, proto::TreeEntry> entries;
  std::map<uint64_t, uint32_t> names = {{1, 1}};
  std::string index;
  ExtentMap packed;

 private:
  uint64_t Below(uint64_t limit) { return random_() % limit; }

  proto::TreeEntry RandomEntry(uint64_t inode) {
    constexpr std::array kTypes = {S_IFREG, S_IFREG, S_IFREG, S_IFDIR, S_IFLNK, S_IFCHR};
    proto::TreeEntry entry = NewEntry(0, "", inode, kTypes[Below(kTypes.size())] | Below(010000));
    proto::Attr& attr = *entry.mutable_attr();
    attr.set_uid(random_());
    attr.set_gid(Below(3));
    attr.set_atime(static_cast<int64_t>(random_()));
    attr.set_mtime(static_cast<int64_t>(random_()));
    attr.set_ctime(Below(2) == 0 ? INT64_MIN : attr.mtime());
    attr.set_data_version(Below(1000));
    attr.set_access_acl(Noise(inode, Below(2) * 44));
    attr.mutable_layout()->set_copies(1 + Below(3));
    attr.mutable_layout()->set_data_shards(inode % 2 * 4);
    if (!S_ISDIR(attr.mode()) && Below(5) == 0) attr.set_nlink(9);
    if (S_ISCHR(attr.mode())) attr.set_rdev(random_());
    if (S_ISLNK(attr.mode())) attr.set_link_target(Noise(inode, 1 + Below(300)));
    attr.set_size(attr.link_target().size());
    for (uint64_t i = 0, count = Below(3); i < count; ++i) {
      proto::Xattr& xattr = *entry.add_xattrs();
      xattr.set_name(absl::StrCat("user.", i));
      xattr.set_value(Noise(i, Below(50)));
    }
    for (uint64_t i = S_ISREG(attr.mode()) ? Below(5) : 0; i > 0; --i) {
      proto::Extent& extent = *entry.add_extents();
      extent.set_offset(attr.size() + (Below(2) << Below(40)));
      extent.set_length(1 + Below(200));
      extent.set_blob(Below(4));
      extent.set_blob_offset(extent.blob() == 0 ? 0 : Below(19 * kMiB));
      if (extent.blob() == 0) extent.set_data(Noise(random_(), extent.length()));
      attr.set_size(extent.offset() + extent.length() + Below(2));
    }
    return entry;
  }

  void Build(const std::vector<std::string>& order) {
    ManifestBuilder builder;
    for (const std::string& path : order) {
      proto::TreePage page;
      for (uint64_t id = 1; id < 4; ++id) *page.add_blobs() = BlobOf(id, 20 * kMiB);
      proto::TreeEntry& entry = *page.add_entries() = entries[path];
      if (entry.extents_size() > 2) {
        proto::TreeEntry& rest = *page.add_entries();
        rest.set_continuation(true);
        rest.mutable_attr()->set_inode(entry.attr().inode());
        rest.mutable_extents()->AddAllocated(entry.mutable_extents()->ReleaseLast());
      }
      EXPECT_OK(builder.Add(page));
    }
    const std::string bytes = builder.TakePacked();
    for (uint64_t at = 0; at < bytes.size(); at += 97) {
      const std::string data = bytes.substr(at, 97);
      packed.extents.push_back({.offset = at, .length = data.size(), .data = data});
    }
    index = std::move(builder).Finish(random_()).value();
  }

  std::mt19937_64 random_;
};

// Where each byte of a file is, or what it is.
using Bytes = std::map<uint64_t, std::pair<uint64_t, uint64_t>>;
void AddBytes(uint64_t offset, uint64_t length, uint64_t blob, uint64_t blob_offset,
              const std::string& data, Bytes& bytes) {
  for (uint64_t i = 0; i < length; ++i) {
    bytes[offset + i] = {blob, blob == 0 ? data.at(i) : blob_offset + i};
  }
}

void ExpectExtents(const ExtentMap& map, const proto::TreeEntry& model) {
  Bytes actual;
  Bytes expected;
  for (const Extent& e : map.extents) {
    AddBytes(e.offset, e.length, e.blob ? e.blob->id.value() : 0, e.blob_offset, e.data, actual);
    if (e.blob == nullptr) continue;
    EXPECT_EQ(e.blob->targets, blob::Blob::FromProto(BlobOf(e.blob->id.value(), 1))->targets);
  }
  for (const proto::Extent& e : model.extents()) {
    AddBytes(e.offset(), e.length(), e.blob(), e.blob_offset(), e.data(), expected);
  }
  EXPECT_TRUE(actual == expected);
}

// Touches everything, and gives all that it saw as text.
absl::StatusOr<std::string> ReadEverything(std::string_view index, const ExtentMap& packed) {
  ASSIGN_OR_RETURN(const auto manifest, Manifest::Open(index));
  std::string seen;
  for (uint32_t number = 0; number < manifest->entry_count(); ++number) {
    ASSIGN_OR_RETURN(const Manifest::Entry entry, manifest->Get(number));
    ASSIGN_OR_RETURN(const std::string path, manifest->PathOf(number));
    ASSIGN_OR_RETURN(const auto found, manifest->Find(entry.children, "a0"));
    ASSIGN_OR_RETURN(const ExtentMapPtr map, manifest->Extents(entry, packed));
    absl::StrAppend(&seen, path, entry.attr.SerializeAsString(), found.value_or(0));
    for (const auto& [name, value] : entry.xattrs) absl::StrAppend(&seen, name, value);
    for (const Extent& extent : map->extents) {
      absl::StrAppend(&seen, extent.offset, extent.length, extent.blob_offset, extent.data);
      EXPECT_LE(extent.end(), entry.attr.size());
      if (extent.blob != nullptr) {
        EXPECT_LE(extent.blob_offset + extent.length, extent.blob->size);
      }
    }
  }
  for (uint32_t position = 0; position < manifest->file_count(); ++position) {
    ASSIGN_OR_RETURN(const uint32_t number, manifest->File(position));
    ASSIGN_OR_RETURN(const std::string path, manifest->PathOf(number));
    seen += path;
  }
  return seen;
}

// Gives damaged bytes the right checksums.
void Reseal(std::string& index, Footer footer) {
  index.resize(footer.checksums_at());
  for (const uint32_t checksum : FrameChecksums(BlobId(footer.salt), 0, index)) {
    manifest_format::PutFixed(index, checksum);
  }
  footer.checksum = footer.RightChecksum();
  manifest_format::PutFixed(index, footer);
}

TEST(ManifestTest, HoldsWhatItWasGiven) {
  for (uint64_t seed = 0; seed < 20; ++seed) {
    SCOPED_TRACE(seed);
    Tree tree(seed, 1 + (static_cast<int>(seed) * 15));
    ASSERT_OK_AND_ASSIGN(const auto manifest, Manifest::Open(tree.index));
    ASSERT_EQ(manifest->entry_count(), tree.entries.size());
    std::map<uint64_t, Manifest::Children> directories;
    std::map<uint64_t, uint32_t> identities;
    uint32_t position = 0;
    for (const auto& [path, model] : tree.entries) {
      const std::optional<uint32_t> number =
          path.empty() ? 0
                       : manifest->Find(directories.at(model.directory()), model.name()).value();
      ASSERT_TRUE(number) << path;
      ASSERT_OK_AND_ASSIGN(Manifest::Entry entry, manifest->Get(*number));
      EXPECT_EQ(manifest->PathOf(*number).value(), path);
      EXPECT_EQ(manifest->Find(entry.children, "a/").value(), std::nullopt);
      EXPECT_EQ(identities.emplace(model.attr().inode(), entry.identity).first->second,
                entry.identity);
      directories[model.attr().inode()] = entry.children;
      if (S_ISREG(model.attr().mode())) {
        EXPECT_EQ(manifest->File(position++).value(), *number);
      }
      ExpectExtents(*manifest->Extents(entry, tree.packed).value(), model);

      ASSERT_EQ(entry.xattrs.size(), model.xattrs_size());
      for (int i = 0; i < model.xattrs_size(); ++i) {
        EXPECT_EQ(entry.xattrs[i].first, model.xattrs(i).name());
        EXPECT_EQ(entry.xattrs[i].second, model.xattrs(i).value());
      }
      proto::Attr expected = model.attr();
      expected.mutable_layout();
      expected.set_nlink(tree.names[expected.inode()]);
      expected.set_xattr_count(model.xattrs_size());
      expected.set_extent_count(model.extents_size());
      for (const proto::Extent& extent : model.extents()) {
        expected.set_mapped_bytes(expected.mapped_bytes() + extent.length());
      }
      if (S_ISDIR(expected.mode())) expected.set_size(entry.children.end - entry.children.begin);
      EXPECT_EQ(entry.attr.SerializeAsString(), expected.SerializeAsString()) << path;
    }
    EXPECT_EQ(manifest->file_count(), position);
    EXPECT_THAT(manifest->File(position), FailsWith(ERANGE));
  }
}

TEST(ManifestTest, NoticesEveryDamagedByte) {
  const Tree tree(1, 150);
  std::mt19937_64 random(2);
  for (int i = 0; i < 500; ++i) {
    std::string index = tree.index;
    index[i < 100 ? index.size() - 1 - i : random() % index.size()] ^= 1 << (random() % 8);
    EXPECT_FALSE(ReadEverything(index, tree.packed).ok()) << i;
    EXPECT_FALSE(Manifest::Open(tree.index.substr(random() % tree.index.size() + 1)).ok());
    EXPECT_FALSE(Manifest::Open(tree.index.substr(0, random() % tree.index.size())).ok());
  }
}

TEST(ManifestTest, VerifiesOnlyWhatIsTouched) {
  Tree tree(1, 1000);
  tree.index[5 * kFrameSize] ^= 1;
  int reports = 0;
  ASSERT_OK_AND_ASSIGN(const auto manifest, Manifest::Open(tree.index, [&] { ++reports; }));
  int failures = 0;
  for (uint32_t entry = 0; entry < 1000; ++entry) failures += manifest->Get(entry).ok() ? 0 : 1;
  EXPECT_GT(failures, 0);
  EXPECT_LT(failures, 200);
  EXPECT_EQ(reports, failures);
}

TEST(ManifestTest, SurvivesNonsenseWithRightChecksums) {
  const Tree tree(3, 25);
  const Footer footer = Manifest::ParseFooter(tree.index).value();
  std::mt19937_64 random(4);
  int refused = 0;
  for (int i = 0; i < 5000; ++i) {
    std::string index = tree.index;
    Footer changed = footer;
    const uint64_t at = random() % (footer.checksums_at() - 10);
    for (uint64_t j = random() % 10; j < 10; ++j) {
      index[at + j] = static_cast<char>(i % 3 == 0 ? 0xFF : random() >> (random() % 64));
    }
    if (i % 50 == 0) changed.heap_size -= random() % 100;
    if (i % 50 == 1) changed.directories = random() % 3;
    Reseal(index, changed);
    const absl::Status status = ReadEverything(index, tree.packed).status();
    ASSERT_TRUE(status.ok() || ErrnoOf(status) == EIO) << status;
    refused += status.ok() ? 0 : 1;
  }
  EXPECT_GT(refused, 1000);
}

TEST(ManifestTest, RefusesANewerFormat) {
  Tree tree(1, 3);
  Footer footer = Manifest::ParseFooter(tree.index).value();
  ++footer.version;
  Reseal(tree.index, footer);
  EXPECT_THAT(Manifest::Open(tree.index), FailsSaying(ENOTSUP, "upgrade"));
}

TEST(ManifestTest, KeepsABlobsCodeAndNumbering) {
  const Stripes stripes = Stripes{kMiB + 1, kMiB, 14, 2}.Renumbered();
  proto::TreePage page;
  proto::BlobRecord& record = *page.add_blobs() = BlobOf(7, stripes.size);
  record.set_copies(1);
  record.set_data_shards(stripes.data_shards);
  record.set_parity_shards(stripes.parity_shards);
  record.set_first_chunk(stripes.first_chunk);
  *page.add_entries() = NewEntry(0, "", 1, S_IFDIR);
  proto::TreeEntry& file = *page.add_entries() = NewEntry(1, "f", 2, S_IFREG);
  file.mutable_attr()->set_size(9);
  file.add_extents()->set_length(9);
  file.mutable_extents(0)->set_blob(7);
  ManifestBuilder builder;
  ASSERT_OK(builder.Add(page));
  const std::string index = std::move(builder).Finish(1).value();

  const auto manifest = Manifest::Open(index).value();
  ASSERT_OK_AND_ASSIGN(const ExtentMapPtr map, manifest->Extents(manifest->Get(1).value(), {}));
  EXPECT_EQ(map->extents.at(0).blob->stripes(), stripes);
  EXPECT_EQ(map->extents.at(0).blob->targets.size(), 16);
}

TEST(ManifestTest, ReadsFormat1) {
  std::string index;
  const auto add = [&](std::initializer_list<uint64_t> numbers) {
    std::string record;
    for (const uint64_t number : numbers) manifest_format::PutNumber(record, number);
    const uint64_t offset = index.size();
    manifest_format::PutBytes(index, record);
    return offset;
  };
  const uint64_t of_directory = add({S_IFDIR, 0, 0, 2, 0, kMiB, 0, 0, 0});
  const uint64_t of_file = add({S_IFREG, 0, 0, 2, 0, kMiB, 0, 0, 0});
  const uint64_t blob = add({7, 9, 1, 20, 2, 4, 5});
  // Ten zeros are the three times.
  const std::array entries = {
      add({0, 0, 0, of_directory, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 2}),
      add({1, 'f', 0, 0, of_file, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 2, 0, 9, 0, 1})};
  add({0, 9, blob + 1, 0});
  const Footer footer{
      .heap_size = index.size(), .entries = 2, .directories = 1, .files = 1, .version = 1};
  manifest_format::PutFixed(index, entries);
  manifest_format::PutFixed(index, manifest_format::DirectoryRow{.first_child = 1, .children = 1});
  manifest_format::PutFixed(index, uint32_t{1});
  index.resize(footer.index_size());
  Reseal(index, footer);

  const auto manifest = Manifest::Open(index).value();
  ASSERT_OK_AND_ASSIGN(const Manifest::Entry file, manifest->Get(1));
  EXPECT_EQ(file.attr.layout().chunk_size(), kMiB);
  ASSERT_OK_AND_ASSIGN(const ExtentMapPtr map, manifest->Extents(file, {}));
  EXPECT_EQ(map->extents.at(0).blob->stripes(), (Stripes{9, kMiB}));
  EXPECT_THAT(map->extents.at(0).blob->targets, testing::ElementsAre(TargetId(4), TargetId(5)));
}

TEST(ManifestTest, RefusesAMalformedTree) {
  const auto build = [](const std::vector<proto::TreeEntry>& entries) -> absl::Status {
    proto::TreePage page;
    *page.add_entries() = NewEntry(0, "", 1, S_IFDIR);
    page.mutable_entries()->Add(entries.begin(), entries.end());
    ManifestBuilder builder;
    RETURN_IF_ERROR(builder.Add(page));
    return std::move(builder).Finish(1).status();
  };
  EXPECT_THAT(build({NewEntry(7, "a", 2, S_IFREG)}), FailsSaying(EIO, "before its directory"));
  EXPECT_THAT(build({NewEntry(1, "a", 1, S_IFDIR)}), FailsSaying(EIO, "twice"));
  EXPECT_THAT(build({NewEntry(1, "a", 2, S_IFREG), NewEntry(1, "a", 3, S_IFREG)}),
              FailsSaying(EIO, "twice"));
}

// The worst ordinary case: each file has a blob of its own, an ACL, large ids and unrelated times.
// MILLRACE_MANIFEST_FILES sets how many there are.
TEST(ManifestTest, CostsUnder100BytesAFileBeyondItsName) {
  const char* chosen = std::getenv("MILLRACE_MANIFEST_FILES");
  const uint64_t count = chosen != nullptr ? std::stoull(chosen) : 50'000;
  ManifestBuilder builder;
  proto::TreePage page;
  *page.add_entries() = NewEntry(0, "", 1, S_IFDIR | 0755);
  proto::TreeEntry file = NewEntry(1, "", 0, S_IFREG | 0644);
  proto::Attr& attr = *file.mutable_attr();
  attr.set_uid(1'500'000'000);
  attr.set_access_acl(Noise(1, 44));
  attr.set_size(114'660);
  attr.set_mtime(1'400'000'000'123'456'789);
  attr.set_atime(1'800'000'000'123'456'789);
  attr.set_ctime(attr.atime());
  file.add_extents()->set_length(attr.size());
  uint64_t name_bytes = 0;
  for (uint64_t i = 0; i < count; ++i) {
    const uint64_t id = 5'000'000'000 + i;
    file.set_name(absl::StrCat(i * 7919 % count, ".jpg"));
    name_bytes += file.name().size();
    attr.set_inode(id);
    file.mutable_extents(0)->set_blob(id);
    *page.add_entries() = file;
    *page.add_blobs() = BlobOf(id, attr.size());
    if (i % 1000 == 999 || i + 1 == count) {
      ASSERT_OK(builder.Add(std::exchange(page, {})));
    }
  }
  EXPECT_EQ(builder.files(), count);
  ASSERT_OK_AND_ASSIGN(const std::string index, std::move(builder).Finish(1));
  EXPECT_LT(index.size() - name_bytes, 100 * count);
  RecordProperty("bytes_a_file", static_cast<int>((index.size() - name_bytes) / count));
}

}  // namespace
}  // namespace millrace::client
