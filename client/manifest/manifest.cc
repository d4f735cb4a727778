#include "client/manifest/manifest.h"

#include <sys/stat.h>

#include <algorithm>

#include "absl/memory/memory.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/error.h"

namespace millrace::client {
namespace {

using manifest_format::DirectoryRow;
using manifest_format::Fields;
using manifest_format::Footer;
using manifest_format::LinkRow;

constexpr uint64_t kMaxNumberSize = 10;
constexpr uint64_t kMaxPartSize = uint64_t{1} << 56;  // So that no sum overflows.

absl::Status DamageTo(std::string_view what) {
  return Error(EIO, absl::StrCat("the snapshot's manifest is damaged (", what, ")"));
}

bool IsName(std::string_view name) {
  return !name.empty() && name.size() <= kMaxNameLength && name != "." && name != ".." &&
         name.find('/') == std::string_view::npos && name.find('\0') == std::string_view::npos;
}

// Appends the parts of `source` that hold the bytes of `wanted`. False if some are missing.
bool AppendPacked(const Extent& wanted, const ExtentMap& source, std::vector<Extent>& extents) {
  uint64_t at = wanted.blob_offset;
  const uint64_t end = at + wanted.length;
  for (const Extent& holder : source.Overlapping(at, end)) {
    if (holder.offset > at) return false;
    Extent& part = extents.emplace_back(Extent{.offset = wanted.offset + (at - wanted.blob_offset),
                                               .length = std::min(end, holder.end()) - at,
                                               .blob = holder.blob,
                                               .grant = holder.grant,
                                               .segments = holder.segments});
    if (holder.blob != nullptr) {
      part.blob_offset = holder.blob_offset + (at - holder.offset);
    } else {
      part.data = holder.data.substr(at - holder.offset, part.length);
    }
    at += part.length;
  }
  return at == end;
}

std::shared_ptr<const SegmentTable> TakeSegments(Fields& fields) {
  proto::Segments wire;
  wire.set_plain_begin(fields.Number());
  wire.set_stored_begin(fields.Number());
  for (uint64_t count = fields.Number(); count != 0 && fields.ok(); --count) {
    wire.add_plain_lengths(fields.SmallNumber());
    wire.add_stored_lengths(fields.SmallNumber());
  }
  return ShareSegments(wire);
}

}  // namespace

absl::StatusOr<Footer> Manifest::ParseFooter(std::string_view tail) {
  if (tail.size() < sizeof(Footer)) return DamageTo("it is too short");
  const auto footer = Fields(tail.substr(tail.size() - sizeof(Footer))).Fixed<Footer>();
  if (footer.magic != manifest_format::kMagic) return DamageTo("it does not end as one");
  if (footer.version > manifest_format::kVersion) {
    return Error(ENOTSUP, absl::StrCat("the snapshot's manifest has format ", footer.version,
                                       ", and this program reads up to ", manifest_format::kVersion,
                                       ": upgrade Millrace"));
  }
  if (footer.version == 0 || footer.checksum != footer.RightChecksum() ||
      footer.heap_size > kMaxPartSize || footer.packed_size > kMaxPartSize || footer.entries == 0 ||
      footer.entries > manifest_format::kMaxEntries) {
    return DamageTo("its footer");
  }
  return footer;
}

absl::StatusOr<std::unique_ptr<Manifest>> Manifest::Open(std::string_view index,
                                                         std::function<void()> on_damage) {
  ASSIGN_OR_RETURN(const Footer footer, ParseFooter(index));
  if (footer.index_size() != index.size()) return DamageTo("its size");
  return absl::WrapUnique(new Manifest(index, footer, std::move(on_damage)));
}

Manifest::Manifest(std::string_view index, const Footer& footer, std::function<void()> on_damage)
    : index_(index),
      footer_(footer),
      on_damage_(std::move(on_damage)),
      verified_(DivideRoundingUp(footer.blocks(), 64)) {}

absl::Status Manifest::Damaged(std::string_view what) const {
  if (on_damage_) on_damage_();
  return DamageTo(what);
}

absl::StatusOr<std::string_view> Manifest::Read(uint64_t offset, uint64_t size) const {
  const std::string_view body = index_.substr(0, footer_.checksums_at());
  if (offset > body.size() || size > body.size() - offset) return Damaged("an offset");
  for (uint64_t block = offset / kFrameSize; block * kFrameSize < offset + size; ++block) {
    std::atomic<uint64_t>& word = verified_[block / 64];
    const uint64_t bit = uint64_t{1} << (block % 64);
    if ((word.load(std::memory_order_relaxed) & bit) != 0) continue;
    const uint64_t start = block * kFrameSize;
    if (Fields(index_.substr(body.size() + (block * sizeof(uint32_t)))).Fixed<uint32_t>() !=
        FrameChecksum(BlobId(footer_.salt), start, body.substr(start, kFrameSize))) {
      return Damaged(absl::StrCat("block ", block, " does not match its checksum"));
    }
    word.fetch_or(bit, std::memory_order_relaxed);
  }
  return body.substr(offset, size);
}

absl::StatusOr<std::string_view> Manifest::Record(uint64_t offset) const {
  if (offset >= footer_.heap_size) return Damaged("an offset");
  ASSIGN_OR_RETURN(const std::string_view start,
                   Read(offset, std::min(kMaxNumberSize, footer_.heap_size - offset)));
  Fields fields(start);
  const uint64_t size = fields.Number();
  offset += start.size() - fields.left();
  if (!fields.ok() || size > footer_.heap_size - offset) return Damaged("a record's size");
  return Read(offset, size);
}

template <typename Row>
absl::StatusOr<Row> Manifest::ReadRow(uint64_t table_at, uint32_t rows, uint64_t row) const {
  if (row >= rows) return Damaged("a row's number");
  ASSIGN_OR_RETURN(const std::string_view bytes, Read(table_at + (row * sizeof(Row)), sizeof(Row)));
  return Fields(bytes).Fixed<Row>();
}

absl::StatusOr<Manifest::Head> Manifest::HeadOf(uint32_t entry, uint64_t* end) const {
  ASSIGN_OR_RETURN(const uint64_t offset,
                   ReadRow<uint64_t>(footer_.entries_at(), footer_.entries, entry));
  ASSIGN_OR_RETURN(const std::string_view record, Record(offset));
  if (end != nullptr) *end = (record.data() - index_.data()) + record.size();
  Head head{.rest = Fields(record)};
  head.name = head.rest.Bytes();
  head.parent = head.rest.SmallNumber();
  head.link = head.rest.SmallNumber();
  if (!head.rest.ok() || (entry != 0 && !IsName(head.name))) return Damaged("a name");
  return head;
}

absl::StatusOr<Manifest::Entry> Manifest::Get(uint32_t number) const {
  Entry entry{.identity = number};
  proto::Attr& attr = entry.attr;
  ASSIGN_OR_RETURN(Head head, HeadOf(number, &entry.extents_at));
  entry.name = head.name;
  entry.parent = head.parent;
  attr.set_nlink(1);
  if (head.link != 0) {
    ASSIGN_OR_RETURN(const LinkRow link,
                     ReadRow<LinkRow>(footer_.links_at(), footer_.links, head.link - 1));
    entry.identity = link.entry;
    attr.set_nlink(link.names);
    ASSIGN_OR_RETURN(head, HeadOf(link.entry, &entry.extents_at));
  }

  Fields& fields = head.rest;
  RETURN_IF_ERROR(TakeTraits(fields.Number(), entry));
  attr.set_mtime(fields.Fixed<int64_t>());
  attr.set_atime(fields.Difference(attr.mtime()));
  attr.set_ctime(fields.Difference(attr.mtime()));
  attr.set_inode(fields.Number());
  attr.set_data_version(fields.Number());
  if (S_ISDIR(attr.mode())) {
    if (entry.identity != number) return Damaged("a directory has two names");
    RETURN_IF_ERROR(TakeDirectory(fields, entry));
  } else if (S_ISLNK(attr.mode())) {
    attr.set_link_target(fields.Bytes());
    attr.set_size(attr.link_target().size());
  } else if (S_ISREG(attr.mode())) {
    attr.set_size(fields.Number());
    attr.set_mapped_bytes(attr.size() - fields.Number());
    attr.set_extent_count(fields.Number());
  }
  if (!fields.ok() || attr.size() > kMaxFileSize || attr.mapped_bytes() > attr.size() ||
      (number == 0 && !S_ISDIR(attr.mode()))) {
    return Damaged("an entry");
  }
  return entry;
}

absl::Status Manifest::TakeTraits(uint64_t offset, Entry& entry) const {
  ASSIGN_OR_RETURN(const std::string_view record, Record(offset));
  Fields fields(record);
  proto::Attr& attr = entry.attr;
  attr.set_mode(fields.SmallNumber());
  attr.set_uid(fields.SmallNumber());
  attr.set_gid(fields.SmallNumber());
  attr.mutable_layout()->set_copies(fields.SmallNumber());
  attr.mutable_layout()->set_stripe_width(fields.SmallNumber());
  attr.mutable_layout()->set_chunk_size(fields.SmallNumber());
  if (footer_.version >= 2) attr.mutable_layout()->set_data_shards(fields.SmallNumber());
  if (footer_.version >= 4 && fields.Number() == proto::CODEC_ZSTD) {
    attr.mutable_layout()->set_codec(proto::CODEC_ZSTD);
  }
  attr.set_rdev(fields.Number());
  if (const std::string_view acl = fields.Bytes(); !acl.empty()) attr.set_access_acl(acl);
  if (const std::string_view acl = fields.Bytes(); !acl.empty()) attr.set_default_acl(acl);
  while (!fields.empty()) {
    const std::string_view name = fields.Bytes();
    entry.xattrs.emplace_back(name, fields.Bytes());
  }
  attr.set_xattr_count(entry.xattrs.size());
  return fields.ok() ? absl::OkStatus() : Damaged("attributes");
}

// A directory's entries come after its own, so no walk can go round in a circle.
absl::Status Manifest::TakeDirectory(Fields& fields, Entry& entry) const {
  ASSIGN_OR_RETURN(
      const DirectoryRow row,
      ReadRow<DirectoryRow>(footer_.directories_at(), footer_.directories, fields.Number()));
  if (row.entry != entry.identity || row.first_child <= row.entry ||
      uint64_t{row.first_child} + row.children > footer_.entries) {
    return Damaged("a directory");
  }
  entry.children = {.begin = row.first_child, .end = row.first_child + row.children};
  entry.attr.set_size(row.children);
  entry.attr.set_nlink(fields.SmallNumber());
  return absl::OkStatus();
}

absl::StatusOr<std::optional<uint32_t>> Manifest::Find(Children children,
                                                       std::string_view name) const {
  while (children.begin < children.end) {
    const uint32_t middle = children.begin + ((children.end - children.begin) / 2);
    ASSIGN_OR_RETURN(const Head head, HeadOf(middle));
    const int order = head.name.compare(name);
    if (order == 0) return middle;
    if (order < 0) {
      children.begin = middle + 1;
    } else {
      children.end = middle;
    }
  }
  return std::nullopt;
}

absl::StatusOr<uint32_t> Manifest::DirectoryEntry(uint32_t directory) const {
  ASSIGN_OR_RETURN(const DirectoryRow row,
                   ReadRow<DirectoryRow>(footer_.directories_at(), footer_.directories, directory));
  return row.entry;
}

absl::StatusOr<std::string_view> Manifest::NameOf(uint32_t entry) const {
  ASSIGN_OR_RETURN(const Head head, HeadOf(entry));
  return head.name;
}

absl::StatusOr<std::string> Manifest::PathOf(uint32_t entry) const {
  std::vector<std::string_view> names;
  while (entry != 0) {
    ASSIGN_OR_RETURN(const Head head, HeadOf(entry));
    ASSIGN_OR_RETURN(const uint32_t parent, DirectoryEntry(head.parent));
    if (parent >= entry) return Damaged("a directory");
    names.push_back(head.name);
    entry = parent;
  }
  return absl::StrJoin(names.rbegin(), names.rend(), "/");
}

absl::StatusOr<uint32_t> Manifest::File(uint64_t position) const {
  if (position >= footer_.files) {
    return Error(ERANGE, absl::StrCat("the snapshot has only ", footer_.files, " regular files"));
  }
  return ReadRow<uint32_t>(footer_.files_at(), footer_.files, position);
}

absl::StatusOr<std::shared_ptr<const blob::Blob>> Manifest::BlobAt(uint64_t offset) const {
  ASSIGN_OR_RETURN(const std::string_view bytes, Record(offset));
  Fields fields(bytes);
  proto::BlobRecord record;
  record.set_id(fields.Number());
  record.set_size(fields.Number());
  record.set_generation(fields.SmallNumber());
  record.set_chunk_size(1U << std::min(fields.SmallNumber(), 31U));
  record.set_copies(fields.SmallNumber());
  if (footer_.version >= 2) {
    record.set_data_shards(fields.SmallNumber());
    if (record.data_shards() != 0) record.set_parity_shards(fields.SmallNumber());
    record.set_first_chunk(fields.SmallNumber());
  }
  if (footer_.version >= 4) record.set_plain_size(fields.Number());
  while (!fields.empty()) {
    if (const uint32_t target = fields.SmallNumber(); target != 0) {
      record.add_targets(target);
      continue;
    }
    proto::TierPlace& place = *record.mutable_tier();
    place.set_tier(fields.Fixed<uint64_t>());
    place.set_object(fields.Fixed<uint64_t>());
    place.set_tag(fields.Fixed<uint64_t>());
    place.set_offset(fields.SmallNumber());
  }
  absl::StatusOr<blob::Blob> blob = blob::Blob::FromProto(record);
  if (!fields.ok() || !blob.ok()) return Damaged("a blob's record");
  return std::make_shared<const blob::Blob>(*std::move(blob));
}

absl::StatusOr<ExtentMapPtr> Manifest::Extents(const Entry& entry,
                                               const ExtentMap& manifest_extents) const {
  auto map = std::make_shared<ExtentMap>(ExtentMap{.end = kMaxFileSize});
  if (entry.attr.extent_count() == 0) return map;
  ASSIGN_OR_RETURN(const std::string_view record, Record(entry.extents_at));
  absl::flat_hash_map<uint64_t, std::shared_ptr<const blob::Blob>> blobs;
  const uint64_t size = entry.attr.size();
  uint64_t end = 0;
  for (Fields fields(record); !fields.empty();) {
    const uint64_t gap = fields.Number();
    Extent extent{.offset = end + gap, .length = fields.Number()};
    const uint64_t source = fields.Number();
    extent.blob_offset = fields.Number();
    if (source != 0) {
      std::shared_ptr<const blob::Blob>& blob = blobs[source];
      if (blob == nullptr) {
        ASSIGN_OR_RETURN(blob, BlobAt(source - 1));
      }
      extent.blob = blob;
      const uint64_t tag = footer_.version >= 3 ? fields.Fixed<uint64_t>() : 0;
      if (blob->is_compressed()) extent.segments = TakeSegments(fields);
      if (!extent.FitsBlob()) return Damaged("an extent");
      if (tag != 0) {
        const ByteRange stored = extent.segments != nullptr
                                     ? extent.segments->stored()
                                     : ByteRange{extent.blob_offset, extent.length};
        extent.grant = Grant::Around(stored.offset, stored.length);
        extent.grant.tag = tag;
      }
    }
    const uint64_t room = source != 0 ? extent.blob->plain_size : footer_.packed_size;
    if (!fields.ok() || gap > size - end || extent.length == 0 ||
        extent.length > size - extent.offset || extent.blob_offset > room ||
        extent.length > room - extent.blob_offset) {
      return Damaged("an extent");
    }
    end = extent.end();
    if (source != 0) {
      map->extents.push_back(std::move(extent));
    } else if (!AppendPacked(extent, manifest_extents, map->extents)) {
      return Damaged("it has a hole");
    }
  }
  return map;
}

}  // namespace millrace::client
