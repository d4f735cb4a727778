#include "client/manifest/builder.h"

#include <sys/stat.h>

#include <algorithm>
#include <bit>
#include <numeric>
#include <optional>
#include <span>

#include "absl/strings/str_cat.h"
#include "common/error.h"
#include "common/segments.h"

namespace millrace::client {
namespace {

using manifest_format::DirectoryRow;
using manifest_format::PutBytes;
using manifest_format::PutDifference;
using manifest_format::PutFixed;
using manifest_format::PutNumber;

constexpr uint64_t kMaxRecentTraitsBytes = 4 * kMiB;

absl::Status Malformed(std::string_view why) {
  return Error(EIO, absl::StrCat("metad sent a malformed tree: ", why));
}

// Compares two names as the paths under them compare: a directory's goes on with a slash.
bool PathIsLess(std::string_view a, bool a_is_directory, std::string_view b, bool b_is_directory) {
  const size_t common = std::min(a.size(), b.size());
  if (const int order = a.compare(0, common, b, 0, common); order != 0) return order < 0;
  const auto next = [&](std::string_view name, bool is_directory) -> int {
    if (name.size() > common) return static_cast<uint8_t>(name[common]);
    return is_directory ? '/' : -1;
  };
  return next(a, a_is_directory) < next(b, b_is_directory);
}

absl::Status PutSegments(std::string& out, const proto::Segments& wire) {
  const std::optional<SegmentTable> table = SegmentTable::FromProto(wire);
  if (!table) return Malformed("segments that make no sense");
  PutNumber(out, table->plain().offset);
  PutNumber(out, table->stored().offset);
  PutNumber(out, table->size());
  for (size_t i = 0; i < table->size(); ++i) {
    PutNumber(out, (*table)[i].plain.length);
    PutNumber(out, (*table)[i].stored.length);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status ManifestBuilder::Add(const proto::TreePage& page) {
  for (const proto::BlobRecord& blob : page.blobs()) AddBlob(blob);
  for (const proto::TreeEntry& entry : page.entries()) {
    if (!entry.continuation()) {
      RETURN_IF_ERROR(AddName(entry));
    } else if (head_.empty() || entry.attr().inode() != pending_.inode) {
      return Malformed("extents that do not follow their file");
    }
    if (pending_.described) RETURN_IF_ERROR(AddExtents(entry));
  }
  if (!page.finished()) EndPackedFrame();  // A new blob may begin between two writes.
  return absl::OkStatus();
}

void ManifestBuilder::EndPackedFrame() {
  const uint64_t end = RoundUp(packed_size_, kFrameSize);
  packed_.append(end - std::exchange(packed_size_, end), '\0');
}

void ManifestBuilder::AddBlob(const proto::BlobRecord& blob) {
  if (!blob_records_.try_emplace(blob.id(), heap_.size()).second) return;
  scratch_.clear();
  PutNumber(scratch_, blob.id());
  PutNumber(scratch_, blob.size());
  PutNumber(scratch_, blob.generation());
  PutNumber(scratch_, std::countr_zero(blob.chunk_size()));
  PutNumber(scratch_, blob.copies());
  PutNumber(scratch_, blob.data_shards());
  if (blob.data_shards() != 0) PutNumber(scratch_, blob.parity_shards());
  PutNumber(scratch_, blob.first_chunk());
  PutNumber(scratch_, blob.plain_size());
  if (const proto::TierPlace& place = blob.tier(); blob.has_tier()) {
    PutNumber(scratch_, 0);  // No target has this id.
    for (const uint64_t number : {place.tier(), place.object(), place.tag()})
      PutFixed(scratch_, number);
    PutNumber(scratch_, place.offset());
  }
  // A small blob does not reach most of its columns. A code needs them all.
  const uint64_t chunks = DivideRoundingUp(blob.size(), std::max(blob.chunk_size(), 1U));
  const uint64_t used =
      blob.data_shards() != 0 ? blob.targets_size() : std::max<uint64_t>(chunks, 1) * blob.copies();
  for (int i = 0; i < blob.targets_size() && std::cmp_less(i, used); ++i) {
    PutNumber(scratch_, blob.targets(i));
  }
  PutBytes(heap_, scratch_);
}

absl::Status ManifestBuilder::AddName(const proto::TreeEntry& entry) {
  WritePending();
  const proto::Attr& attr = entry.attr();
  const bool is_root = items_.empty();
  if (items_.size() == manifest_format::kMaxEntries) {
    return Error(EFBIG, "a snapshot holds 268 million names at most: take one of each part");
  }
  if (is_root && !S_ISDIR(attr.mode())) return Error(ENOTDIR);
  if (S_ISDIR(attr.mode()) && directories_.contains(attr.inode())) {
    return Malformed("a directory comes twice");
  }
  Directory parent;
  if (!is_root) {
    const auto found = directories_.find(entry.directory());
    if (found == directories_.end()) return Malformed("an entry comes before its directory");
    parent = found->second;
  }

  Item& item = items_.emplace_back(Item{.parent = parent.number, .regular = S_ISREG(attr.mode())});
  pending_ = {.inode = attr.inode(), .size = item.regular ? attr.size() : 0, .described = true};
  uint32_t link = 0;
  if (!S_ISDIR(attr.mode()) && attr.nlink() > 1) {
    const auto [row, is_new] = link_rows_.try_emplace(attr.inode(), links_.size());
    if (is_new) {
      links_.emplace_back();
      item.link = row->second;
    }
    ++links_[row->second].names;
    link = row->second + 1;
    pending_.described = is_new;
  }
  if (!S_ISDIR(attr.mode())) ++files_;
  PutBytes(head_, is_root ? std::string_view() : entry.name());
  PutNumber(head_, parent.number);
  PutNumber(head_, link);
  if (pending_.described) Describe(entry, parent);
  return absl::OkStatus();
}

void ManifestBuilder::Describe(const proto::TreeEntry& entry, Directory inherited) {
  const proto::Attr& attr = entry.attr();
  if (attr.has_layout()) {
    inherited.copies = attr.layout().copies();
    inherited.stripe_width = attr.layout().stripe_width();
    inherited.chunk_size = attr.layout().chunk_size();
    inherited.data_shards = attr.layout().data_shards();
    inherited.codec = attr.layout().codec();
  }
  pending_.readers = {entry.directory(), attr.mode(), attr.uid(), attr.gid(), attr.access_acl()};
  PutNumber(head_, Traits(entry, inherited));
  PutFixed(head_, attr.mtime());
  PutDifference(head_, attr.atime(), attr.mtime());
  PutDifference(head_, attr.ctime(), attr.mtime());
  PutNumber(head_, attr.inode());
  PutNumber(head_, attr.data_version());
  if (S_ISDIR(attr.mode())) {
    inherited.number = items_.back().directory = directories_.size();
    directories_[attr.inode()] = inherited;
    PutNumber(head_, inherited.number);
    PutNumber(head_, attr.nlink());
  } else if (S_ISLNK(attr.mode())) {
    PutBytes(head_, attr.link_target());
  }
  bytes_ += pending_.size;
}

// Gives the place of a record with what many inodes have in common.
uint64_t ManifestBuilder::Traits(const proto::TreeEntry& entry, const Directory& layout) {
  const proto::Attr& attr = entry.attr();
  scratch_.clear();
  for (const uint32_t number :
       {attr.mode(), attr.uid(), attr.gid(), layout.copies, layout.stripe_width, layout.chunk_size,
        layout.data_shards, layout.codec}) {
    PutNumber(scratch_, number);
  }
  PutNumber(scratch_, attr.rdev());
  PutBytes(scratch_, attr.access_acl());
  PutBytes(scratch_, attr.default_acl());
  std::vector<std::pair<std::string_view, std::string_view>> xattrs;
  for (const proto::Xattr& xattr : entry.xattrs()) xattrs.emplace_back(xattr.name(), xattr.value());
  std::ranges::sort(xattrs);
  for (const auto& [name, value] : xattrs) {
    PutBytes(scratch_, name);
    PutBytes(scratch_, value);
  }
  if (recent_traits_bytes_ > kMaxRecentTraitsBytes) {
    recent_traits_.clear();
    recent_traits_bytes_ = 0;
  }
  const auto [traits, is_new] = recent_traits_.try_emplace(scratch_, heap_.size());
  if (is_new) {
    PutBytes(heap_, scratch_);
    recent_traits_bytes_ += scratch_.size();
  }
  return traits->second;
}

absl::Status ManifestBuilder::AddExtents(const proto::TreeEntry& entry) {
  for (const proto::Extent& extent : entry.extents()) {
    if (extent.offset() < pending_.end || extent.offset() >= pending_.size ||
        extent.length() == 0 || extent.length() > pending_.size - extent.offset()) {
      return Malformed("extents that overlap, or lie outside their file");
    }
    PutNumber(extents_, extent.offset() - pending_.end);
    PutNumber(extents_, extent.length());
    if (extent.blob() == 0) {
      if (extent.data().size() != extent.length()) return Malformed("an extent without its bytes");
      if (std::exchange(packed_readers_, pending_.readers) != pending_.readers) EndPackedFrame();
      PutNumber(extents_, 0);
      PutNumber(extents_, packed_size_);
      packed_ += extent.data();
      packed_size_ += extent.length();
    } else {
      const auto blob = blob_records_.find(extent.blob());
      if (blob == blob_records_.end()) return Malformed("an extent without its blob");
      PutNumber(extents_, blob->second + 1);
      PutNumber(extents_, extent.blob_offset());
      PutFixed(extents_, extent.grant().tag());
      if (extent.has_segments()) RETURN_IF_ERROR(PutSegments(extents_, extent.segments()));
    }
    pending_.end = extent.offset() + extent.length();
    pending_.mapped_bytes += extent.length();
    ++pending_.extent_count;
  }
  return absl::OkStatus();
}

void ManifestBuilder::WritePending() {
  if (head_.empty()) return;
  Item& item = items_.back();
  const bool has_contents = item.regular && pending_.described;
  if (has_contents) {
    PutNumber(head_, pending_.size);
    PutNumber(head_, pending_.size - pending_.mapped_bytes);
    PutNumber(head_, pending_.extent_count);
  }
  item.record = heap_.size();
  PutBytes(heap_, head_);
  if (has_contents) PutBytes(heap_, extents_);
  head_.clear();
  extents_.clear();
}

std::string_view ManifestBuilder::NameOf(const Item& item) const {
  manifest_format::Fields record(std::string_view(heap_).substr(item.record));
  record.Number();
  return record.Bytes();
}

// Leaves the root first, and then each directory's entries, by name.
absl::StatusOr<std::vector<DirectoryRow>> ManifestBuilder::SortItems() {
  const std::span<const Item> children = std::span(items_).subspan(1);
  std::vector<DirectoryRow> rows(directories_.size());
  for (const Item& item : children) ++rows[item.parent].children;
  uint32_t next = 1;
  for (DirectoryRow& row : rows) {
    row.first_child = next;
    next += std::exchange(row.children, 0);
  }
  std::vector<Item> sorted(items_.size(), items_.front());
  for (const Item& item : children) {
    DirectoryRow& row = rows[item.parent];
    sorted[row.first_child + row.children++] = item;
  }
  items_ = std::move(sorted);

  const auto name = [this](const Item& item) { return NameOf(item); };
  for (const DirectoryRow& row : rows) {
    const std::span<Item> siblings = std::span(items_).subspan(row.first_child, row.children);
    std::ranges::sort(siblings, {}, name);
    if (std::ranges::adjacent_find(siblings, {}, name) != siblings.end()) {
      return Malformed("a name comes twice");
    }
  }
  for (uint32_t entry = 0; entry < items_.size(); ++entry) {
    if (items_[entry].directory != kNone) rows[items_[entry].directory].entry = entry;
    if (items_[entry].link != kNone) links_[items_[entry].link].entry = entry;
  }
  return rows;
}

std::vector<uint32_t> ManifestBuilder::FilesByPath(const std::vector<DirectoryRow>& rows) const {
  const auto is_later = [this](uint32_t a, uint32_t b) {
    return PathIsLess(NameOf(items_[b]), items_[b].directory != kNone, NameOf(items_[a]),
                      items_[a].directory != kNone);
  };
  std::vector<uint32_t> files;
  for (std::vector<uint32_t> stack = {0}; !stack.empty();) {
    const Item& item = items_[stack.back()];
    if (item.regular) files.push_back(stack.back());
    stack.pop_back();
    if (item.directory == kNone) continue;
    const DirectoryRow& row = rows[item.directory];
    stack.resize(stack.size() + row.children);
    const std::span<uint32_t> children = std::span(stack).last(row.children);
    std::iota(children.rbegin(), children.rend(), row.first_child);
    if (!std::ranges::is_sorted(children, is_later)) std::ranges::sort(children, is_later);
  }
  return files;
}

absl::StatusOr<std::string> ManifestBuilder::Finish(uint64_t salt) && {
  if (items_.empty()) return Malformed("it has no root");
  WritePending();
  blob_records_ = {};
  ASSIGN_OR_RETURN(const std::vector<DirectoryRow> rows, SortItems());
  const std::vector<uint32_t> files = FilesByPath(rows);
  manifest_format::Footer footer{.salt = salt,
                                 .packed_size = packed_size_,
                                 .heap_size = heap_.size(),
                                 .entries = static_cast<uint32_t>(items_.size()),
                                 .directories = static_cast<uint32_t>(rows.size()),
                                 .links = static_cast<uint32_t>(links_.size()),
                                 .files = static_cast<uint32_t>(files.size())};
  footer.checksum = footer.RightChecksum();

  std::string index = std::move(heap_);
  index.reserve(footer.index_size());
  for (const Item& item : items_) PutFixed(index, item.record);
  for (const DirectoryRow& row : rows) PutFixed(index, row);
  for (const manifest_format::LinkRow& row : links_) PutFixed(index, row);
  for (const uint32_t entry : files) PutFixed(index, entry);
  for (const uint32_t checksum : FrameChecksums(BlobId(salt), 0, index)) PutFixed(index, checksum);
  PutFixed(index, footer);
  return index;
}

}  // namespace millrace::client
