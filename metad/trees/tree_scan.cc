#include "metad/trees/tree_scan.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "common/error.h"
#include "common/limits.h"
#include "common/permission.h"
#include "common/stripes.h"
#include "common/text.h"
#include "metad/files/directory.h"
#include "metad/files/extent_map.h"
#include "metad/files/xattrs.h"
#include "metad/targets/segment_pages.h"
#include "metad/trees/ancestry.h"

namespace millrace::metad {
namespace {

constexpr int kMaxPageEntries = 4096;
constexpr size_t kMaxPageExtents = 4096;
constexpr size_t kMaxPageBytes = 2 * kMiB;
// What an extent's segments are reckoned to add to a page. The most is 2.5 times as much.
constexpr uint64_t kBytesPerByteOfSegments = kKiB;
constexpr size_t kMaxPageDirectories = 1024;  // Each costs a seek.
constexpr size_t kEntriesPerStep = 1024;
constexpr size_t kMaxPendingDirectories = 1 << 18;

class PageReader {
 public:
  PageReader(const View& view, const proto::Credentials& who, ScanPosition& position,
             proto::TreePage& page)
      : view_(view), who_(who), position_(position), page_(page) {}

  // It takes the attributes out of `record`. `directory` is null for the top.
  absl::Status Add(const proto::Attr* directory, std::string name, proto::InodeRecord& record);

  absl::Status Fill();

 private:
  bool IsFull() const {
    return page_.entries_size() >= kMaxPageEntries || extents_ >= kMaxPageExtents ||
           bytes_ >= kMaxPageBytes;
  }
  absl::Status CheckMayRead(const proto::Attr* directory, std::string_view name,
                            const proto::Attr& attr) const;
  absl::Status AddXattrs(const proto::InodeRecord& record, proto::TreeEntry& entry);
  absl::Status AddExtents(const proto::InodeRecord& file, uint64_t begin, proto::TreeEntry& entry);
  absl::Status ContinueFile();
  absl::Status ContinueDirectory();

  const View& view_;
  const proto::Credentials& who_;
  ScanPosition& position_;
  proto::TreePage& page_;
  size_t extents_ = 0;
  size_t bytes_ = 0;
};

absl::Status PageReader::CheckMayRead(const proto::Attr* directory, std::string_view name,
                                      const proto::Attr& attr) const {
  const bool is_directory = S_ISDIR(attr.mode());
  if (!is_directory && !S_ISREG(attr.mode())) return absl::OkStatus();
  if (MayAccess(attr, who_, is_directory && attr.size() > 0 ? R_OK | X_OK : R_OK)) {
    return absl::OkStatus();
  }
  if (directory == nullptr && !is_directory) return Error(EACCES);
  std::string path = DescribePath(view_, InodeId(is_directory ? attr.inode() : directory->inode()));
  if (!is_directory) absl::StrAppend(&path, path == "/" ? "" : "/", name);
  return Error(EACCES, absl::StrCat("no permission to read ", Quote(path)));
}

absl::Status PageReader::AddXattrs(const proto::InodeRecord& record, proto::TreeEntry& entry) {
  ASSIGN_OR_RETURN(std::vector<std::string> names, XattrNames(view_, record));
  for (std::string& name : names) {
    if (name.starts_with("trusted.") && who_.uid() != 0) continue;
    ASSIGN_OR_RETURN(std::optional<std::string> value, FindXattr(view_, record, name));
    proto::Xattr& xattr = *entry.add_xattrs();
    xattr.set_name(std::move(name));
    xattr.set_value(std::move(value).value_or(""));
    bytes_ += xattr.ByteSizeLong();
  }
  return absl::OkStatus();
}

absl::Status PageReader::AddExtents(const proto::InodeRecord& file, uint64_t begin,
                                    proto::TreeEntry& entry) {
  position_.file = InodeId();
  return ScanExtents(view_, file, begin, kMaxFileSize, [&](Extent& extent) {
    // A file with few extents is never split.
    if (file.attr().extent_count() > kFewExtents && !entry.extents().empty() &&
        (extents_ >= kMaxPageExtents || bytes_ >= kMaxPageBytes)) {
      position_.file = InodeId(file.attr().inode());
      position_.offset = extent.offset;
      return false;
    }
    ++extents_;
    bytes_ += extent.blob ? extent.length / kBytesPerByteOfSegments : extent.data.size();
    ToWire(std::move(extent), *entry.add_extents());
    return true;
  });
}

absl::Status PageReader::Add(const proto::Attr* directory, std::string name,
                             proto::InodeRecord& record) {
  const proto::Attr& attr = record.attr();
  RETURN_IF_ERROR(CheckMayRead(directory, name, attr));
  bytes_ += name.size() + attr.link_target().size() + attr.access_acl().size() +
            attr.default_acl().size();
  proto::TreeEntry& entry = *page_.add_entries();
  if (attr.xattr_count() > 0) RETURN_IF_ERROR(AddXattrs(record, entry));
  if (attr.extent_count() > 0) RETURN_IF_ERROR(AddExtents(record, 0, entry));
  if (S_ISDIR(attr.mode()) && attr.size() > 0) {
    if (position_.directories.size() == kMaxPendingDirectories) {
      return Error(ENOMEM, "the tree is both too deep and too wide to scan");
    }
    position_.directories.push_back({.inode = InodeId(attr.inode())});
  }
  if (directory != nullptr) {
    entry.set_directory(directory->inode());
    entry.set_name(std::move(name));
    if (SameLayout(attr.layout(), directory->layout())) record.mutable_attr()->clear_layout();
  }
  entry.set_allocated_attr(record.release_attr());
  return absl::OkStatus();
}

absl::Status PageReader::ContinueFile() {
  proto::InodeRecord file;
  RETURN_IF_ERROR(LoadInode(view_, position_.file, file));
  proto::TreeEntry& entry = *page_.add_entries();
  entry.set_continuation(true);
  entry.mutable_attr()->set_inode(position_.file.value());
  return AddExtents(file, position_.offset, entry);
}

absl::Status PageReader::ContinueDirectory() {
  const size_t place = position_.directories.size() - 1;
  proto::InodeRecord directory;
  RETURN_IF_ERROR(LoadInode(view_, position_.directories[place].inode, directory));
  const size_t limit = std::min<size_t>(kEntriesPerStep, kMaxPageEntries - page_.entries_size());
  std::vector<uint64_t> cursors;
  std::vector<uint64_t> inodes;
  std::vector<std::string> names;
  RETURN_IF_ERROR(ScanEntries(view_, directory, position_.directories[place].cursor,
                              [&](uint64_t cursor, proto::EntryBucket::Entry& entry) {
                                cursors.push_back(cursor);
                                inodes.push_back(entry.inode());
                                names.push_back(std::move(*entry.mutable_name()));
                                return inodes.size() < limit;
                              }));
  std::vector<proto::InodeRecord> records(inodes.size());
  RETURN_IF_ERROR(view_.GetMany(Table::kInodes, inodes, [&](size_t index, std::string_view value) {
    return records[index].ParseFromString(value) ? absl::OkStatus()
                                                 : Damaged(Key(Table::kInodes, inodes[index]));
  }));

  size_t added = 0;
  for (; added < inodes.size() && !IsFull(); ++added) {
    if (records[added].attr().inode() != inodes[added]) {
      return Damaged(Key(Table::kInodes, inodes[added]));
    }
    position_.directories[place].cursor = cursors[added];
    RETURN_IF_ERROR(Add(&directory.attr(), std::move(names[added]), records[added]));
  }
  if (added == inodes.size() && (added < limit || added == directory.attr().size())) {
    position_.directories.erase(position_.directories.begin() + static_cast<ptrdiff_t>(place));
  }
  return absl::OkStatus();
}

absl::Status PageReader::Fill() {
  if (position_.file) RETURN_IF_ERROR(ContinueFile());
  for (size_t steps = 0; steps < kMaxPageDirectories; ++steps) {
    if (IsFull() || position_.directories.empty()) break;
    RETURN_IF_ERROR(ContinueDirectory());
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status ScanTop(const View& view, const proto::Credentials& who, InodeId top,
                     ScanPosition& position, proto::TreePage& page) {
  proto::InodeRecord record;
  RETURN_IF_ERROR(LoadInode(view, top, record));
  return PageReader(view, who, position, page).Add(nullptr, "", record);
}

absl::Status ScanPage(const View& view, const proto::Credentials& who, ScanPosition& position,
                      proto::TreePage& page) {
  RETURN_IF_ERROR(PageReader(view, who, position, page).Fill());
  page.set_finished(position.finished());
  return absl::OkStatus();
}

absl::Status AddBlobs(const View& view, proto::TreePage& page) {
  std::vector<uint64_t> ids;
  for (const proto::TreeEntry& entry : page.entries()) {
    for (const proto::Extent& extent : entry.extents()) {
      if (extent.blob() != 0 && (ids.empty() || ids.back() != extent.blob())) {
        ids.push_back(extent.blob());
      }
    }
  }
  std::ranges::sort(ids);
  ids.erase(std::ranges::unique(ids).begin(), ids.end());
  for (size_t i = 0; i < ids.size(); ++i) page.add_blobs();
  proto::StoredBlob blob;
  RETURN_IF_ERROR(view.GetMany(Table::kBlobs, ids, [&](size_t index, std::string_view value) {
    if (blob.ParseFromString(value)) {
      page.mutable_blobs(static_cast<int>(index))->Swap(blob.mutable_record());
    }
    return absl::OkStatus();
  }));
  for (int i = 0; i < page.blobs_size(); ++i) {
    if (page.blobs(i).id() != ids[i] || !IsWellFormed(page.blobs(i))) {
      return Damaged(Key(Table::kBlobs, ids[i]));
    }
  }
  SegmentFinder segments(view);
  for (proto::TreeEntry& entry : *page.mutable_entries()) {
    for (proto::Extent& extent : *entry.mutable_extents()) {
      if (extent.blob() == 0) continue;
      const auto index = std::ranges::lower_bound(ids, extent.blob()) - ids.begin();
      RETURN_IF_ERROR(segments.Attach(page.blobs(static_cast<int>(index)), extent));
    }
  }
  return absl::OkStatus();
}

}  // namespace millrace::metad
