// What comes from files. Their checksums are set right first, or little would get past them.

#include <google/protobuf/text_format.h>

#include <cstring>

#include "absl/log/check.h"
#include "absl/strings/str_format.h"
#include "client/datasets/tar_scanner.h"
#include "client/manifest/builder.h"
#include "client/manifest/manifest.h"
#include "tests/fuzz/targets.h"

namespace millrace::fuzz {
namespace {

using client::Manifest;
using client::manifest_format::Footer;

constexpr size_t kTarBlockBytes = 512;
constexpr uint64_t kMostPacked = 64 * kKiB;

// The heap takes up whatever the tables leave, so that an input may grow and shrink.
void SealManifest(std::string& index) {
  if (index.size() < sizeof(Footer)) return;
  Footer footer;
  std::memcpy(&footer, &index[index.size() - sizeof footer], sizeof footer);
  const uint64_t rest = index.size() - sizeof footer;
  const uint64_t body = rest - std::min(rest, 4 * DivideRoundingUp(rest, kFrameSize + 4));
  footer.heap_size = 0;
  if (footer.checksums_at() > body) return;
  footer.heap_size = body - footer.checksums_at();
  footer.checksum = footer.RightChecksum();
  index.resize(body);
  for (const uint32_t checksum : FrameChecksums(BlobId(footer.salt), 0, index)) {
    client::manifest_format::PutFixed(index, checksum);
  }
  client::manifest_format::PutFixed(index, footer);
}

absl::Status VisitEntry(const Manifest& manifest, uint32_t number) {
  static const client::ExtentMap packed{
      .extents = {{.length = kMostPacked, .data = std::string(kMostPacked, 'p')}}};
  ASSIGN_OR_RETURN(const Manifest::Entry entry, manifest.Get(number));
  RETURN_IF_ERROR(manifest.PathOf(number).status());
  RETURN_IF_ERROR(manifest.Find(entry.children, "f").status());
  ASSIGN_OR_RETURN(const client::ExtentMapPtr map, manifest.Extents(entry, packed));
  uint64_t end = 0;
  for (const client::Extent& extent : map->extents) {
    CHECK_GE(extent.offset, std::exchange(end, extent.end()));
    CHECK_LE(end, entry.attr.size());
    if (extent.blob == nullptr) continue;
    const ByteRange stored = extent.StoredFor(extent.offset, extent.end());
    for (const auto& part : extent.blob->Split(stored.offset, stored.length)) {
      CHECK_EQ(extent.blob->TargetsOf(part.chunk).empty(), extent.blob->tier.has_value());
    }
  }
  return absl::OkStatus();
}

bool ManifestIndex(std::string_view input) {
  std::string index(input);
  SealManifest(index);
  const auto manifest = Manifest::Open(index);
  if (!manifest.ok()) return false;
  absl::Status status;
  for (uint32_t i = 0; i < (*manifest)->entry_count(); ++i)
    status.Update(VisitEntry(**manifest, i));
  for (uint32_t i = 0; i < (*manifest)->file_count(); ++i)
    status.Update((*manifest)->File(i).status());
  return status.ok();
}

std::vector<std::string> ManifestSeeds() {
  proto::TreePage page;
  CHECK(google::protobuf::TextFormat::ParseFromString(R"(
      blobs { id: 1 size: 200000 chunk_size: 65536 copies: 2 targets: [1, 2, 3, 1] generation: 1 }
      blobs { id: 2 size: 200000 chunk_size: 65536 copies: 1 targets: [1, 2, 3] generation: 1
              data_shards: 2 parity_shards: 1 }
      entries { attr { inode: 1 mode: 040755 size: 3 } }
      entries { directory: 1 name: 'd' attr { inode: 2 mode: 040700 size: 2 } }
      entries { directory: 1 name: 'l' attr { inode: 3 mode: 0120777 link_target: 'd' } }
      entries { directory: 1 name: 'f' attr { inode: 4 mode: 0100644 nlink: 2 size: 300000 }
                xattrs { name: 'user.a' value: 'b' }
                extents { length: 3 data: 'abc' }
                extents { offset: 9 length: 70000 blob: 1 grant { tag: 5 } }
                extents { offset: 99999 length: 70000 blob: 2 blob_offset: 4096 } }
      entries { directory: 2 name: 'g' attr { inode: 4 mode: 0100644 nlink: 2 size: 300000 } }
      entries { directory: 2 name: 'e' attr { inode: 5 mode: 0100600 } })",
                                                      &page));
  client::ManifestBuilder builder;
  CHECK_OK(builder.Add(page));
  return {std::move(builder).Finish(/*salt=*/1).value()};
}

void SealTarHeader(std::string& archive, size_t at) {
  archive.replace(at + 148, 8, 8, ' ');
  unsigned sum = 0;
  for (const char byte : archive.substr(at, kTarBlockBytes)) sum += static_cast<uint8_t>(byte);
  archive.replace(at + 148, 6, absl::StrFormat("%06o", sum));
}

bool TarArchive(std::string_view input) {
  std::string archive(input);
  client::TarScanner scanner(archive.size());
  for (size_t steps = 0; !scanner.finished(); ++steps) {
    CHECK_LE(scanner.offset(), archive.size());
    CHECK_LE(steps, archive.size()) << "it makes no progress";
    if (archive.size() - scanner.offset() >= kTarBlockBytes && archive[scanner.offset()] != 0) {
      SealTarHeader(archive, scanner.offset());
    }
    const std::string needed = archive.substr(scanner.offset(), scanner.length());
    if (!scanner.Feed(needed).ok()) return false;
  }
  for (const client::TarScanner::Member& member : scanner.members()) {
    CHECK(member.offset <= archive.size() && member.length <= archive.size() - member.offset);
  }
  return true;
}

std::vector<std::string> TarSeeds() {
  const auto member = [](std::string name, char type, const std::string& data) {
    name.resize(kTarBlockBytes);
    name.replace(124, 11, absl::StrFormat("%011o", data.size()));
    name.replace(257, 5, "ustar");
    name[156] = type;
    name += data;
    name.resize(RoundUp(name.size(), kTarBlockBytes));
    return name;
  };
  return {member("a.jpg", '0', "image") + std::string(kTarBlockBytes, '\0'),
          member("x", 'x', "12 path=a.b\n10 size=1\n") + member("b", '0', "1"),
          member("l", 'L', "long.name") + member("c", '0', "") + member("d", '5', "")};
}

}  // namespace

std::vector<Target> FileTargets() {
  return {{"manifest", ManifestIndex, ManifestSeeds}, {"tar", TarArchive, TarSeeds}};
}

}  // namespace millrace::fuzz
