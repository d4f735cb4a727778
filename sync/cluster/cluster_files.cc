#include "sync/cluster/cluster_files.h"

#include <fcntl.h>

#include <algorithm>
#include <utility>

#include "absl/strings/str_split.h"
#include "client/files/range_read.h"
#include "common/acl.h"
#include "common/error.h"
#include "common/limits.h"
#include "common/text.h"

namespace millrace::sync {
namespace {

constexpr uint64_t kLargestPrefetch = 4 * kMiB;
constexpr uint64_t kReadSize = 4 * kMiB;

// An entry's detail, if all its extents came with it.
struct Contents {
  client::ExtentMapPtr map;
  std::shared_ptr<const client::RangeRead> read;  // Once it is prefetched.
  size_t index = 0;
};

bool IsAcl(std::string_view name) { return name == kAccessAclName || name == kDefaultAclName; }

absl::Status Pour(const client::Bytes& bytes, uint64_t offset, Sink sink) {
  for (const std::span<const char> piece : bytes.pieces) {
    RETURN_IF_ERROR(sink(offset, piece));
    offset += piece.size();
  }
  return absl::OkStatus();
}

// The bytes of each extent, and where they belong.
using Pieces = std::vector<std::pair<uint64_t, client::Bytes>>;

absl::StatusOr<Pieces> Collect(const Contents& contents, uint64_t size, Patience& patience) {
  RETURN_IF_ERROR(contents.read->Await(patience));
  Pieces pieces;
  for (const client::Extent& extent : contents.map->Overlapping(0, size)) {
    client::Bytes& bytes = pieces.emplace_back(extent.offset, client::Bytes()).second;
    RETURN_IF_ERROR(
        contents.read->Collect(contents.index, extent.offset, std::min(extent.end(), size), bytes));
  }
  return pieces;
}

}  // namespace

void ClusterFiles::Fill(const client::Node& node, Entry& entry) {
  const proto::Attr& attr = node.attr;
  entry.described = attr.xattr_count() == 0;
  entry.mode = attr.mode();
  entry.uid = attr.uid();
  entry.gid = attr.gid();
  entry.links = attr.nlink();
  entry.size = entry.is_file() ? attr.size() : 0;
  entry.may_have_holes = attr.mapped_bytes() < entry.size;
  entry.rdev = attr.rdev();
  entry.atime = attr.atime();
  entry.mtime = attr.mtime();
  entry.link_target = attr.link_target();
  entry.identity = {0, attr.inode()};
  entry.version = static_cast<int64_t>(attr.data_version());
  entry.xattrs.clear();
  if (!attr.access_acl().empty()) entry.xattrs.emplace_back(kAccessAclName, attr.access_acl());
  if (!attr.default_acl().empty()) entry.xattrs.emplace_back(kDefaultAclName, attr.default_acl());
  entry.detail = nullptr;
  if (node.map != nullptr && node.map->begin == 0 && node.map->end >= entry.size) {
    entry.detail = std::make_shared<Contents>(node.map);
  }
}

void ClusterFiles::ToProto(const Entry& entry, proto::TreeEntry& wire) {
  proto::Attr& attr = *wire.mutable_attr();
  attr.set_mode(entry.mode);
  attr.set_uid(entry.uid);
  attr.set_gid(entry.gid);
  attr.set_size(entry.size);
  attr.set_atime(entry.atime);
  attr.set_mtime(entry.mtime);
  attr.set_rdev(entry.rdev);
  if (S_ISLNK(entry.mode)) attr.set_link_target(entry.link_target);
  for (const auto& [name, value] : entry.xattrs) {
    if (name == kAccessAclName) {
      attr.set_access_acl(value);
    } else if (name == kDefaultAclName) {
      attr.set_default_acl(value);
    } else {
      proto::Xattr& xattr = *wire.add_xattrs();
      xattr.set_name(name);
      xattr.set_value(value);
    }
  }
}

absl::Status ClusterFiles::Describe(const client::Node& node, Entry& entry) {
  Fill(node, entry);
  if (entry.described) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::string names, files_.ListXattrs(context(), node.id()));
  for (const std::string_view name : absl::StrSplit(names, '\0', absl::SkipEmpty())) {
    if (IsAcl(name) || name == "security.selinux") continue;
    absl::StatusOr<std::string> value = files_.GetXattr(context(), node.id(), name);
    if (ErrnoOf(value.status()) == ENODATA) continue;
    RETURN_IF_ERROR(WithContext(value.status(), "cannot read its attribute " + Quote(name)));
    entry.xattrs.emplace_back(name, *std::move(value));
  }
  std::ranges::sort(entry.xattrs);
  entry.described = true;
  return absl::OkStatus();
}

absl::Status ClusterFiles::SetAttributes(const Entry& wanted, const Entry& old) {
  proto::SetAttr call;
  call.set_inode(InodeOf(old).value());
  absl::Status status;
  // A new owner takes away a file's capabilities, which are an extended attribute.
  if (wanted.xattrs != old.xattrs || !SameOwner(wanted, old)) {
    proto::SetAttr first = call;
    if (wanted.uid != kAnyId) first.set_uid(wanted.uid);
    if (wanted.gid != kAnyId) first.set_gid(wanted.gid);
    if (!S_ISLNK(old.mode)) first.set_mode((old.mode & ACCESSPERMS) | S_IWUSR);
    RETURN_IF_ERROR(files_.SetAttr(context(), std::move(first)).status());
    status = SetXattrs(InodeOf(old), wanted.xattrs, old.xattrs);
  }
  if (!S_ISLNK(old.mode)) call.set_mode(wanted.mode & ALLPERMS);
  call.set_atime(wanted.atime);
  call.set_mtime(wanted.mtime);
  RETURN_IF_ERROR(files_.SetAttr(context(), std::move(call)).status());
  return status;
}

absl::Status ClusterFiles::SetXattrs(InodeId inode, const Xattrs& wanted, const Xattrs& old) {
  const auto set = [&](const std::string& name, const std::string* value) {
    proto::SetXattr call;
    call.set_inode(inode.value());
    call.set_name(name);
    if (value != nullptr) call.set_value(*value);
    const absl::Status status = files_.SetXattr(context(), std::move(call));
    if (ErrnoOf(status) == ENODATA) return absl::OkStatus();
    return WithContext(status, "cannot set its attribute " + Quote(name));
  };
  for (const auto& [name, value] : old) {
    if (std::ranges::count(wanted, name, &Xattrs::value_type::first) != 0) continue;
    RETURN_IF_ERROR(set(name, nullptr));
  }
  // Backwards, so that "user." comes before an ACL that may take away the right to set it.
  for (auto xattr = wanted.rbegin(); xattr != wanted.rend(); ++xattr) {
    RETURN_IF_ERROR(set(xattr->first, &xattr->second));
  }
  return absl::OkStatus();
}

void ClusterFiles::Prefetch(std::span<Copy> copies) {
  std::vector<client::FileRange> ranges;
  std::vector<Entry*> entries;
  for (Copy& copy : copies) {
    Entry& entry = copy.entry;
    if (entry.detail == nullptr || entry.size > kLargestPrefetch || copy.link_to) continue;
    const auto& contents = *static_cast<const Contents*>(entry.detail.get());
    ranges.push_back({.map = contents.map, .offset = 0, .length = entry.size});
    entries.push_back(&entry);
  }
  const auto read =
      std::make_shared<client::RangeRead>(files_.data_path().targets, std::move(ranges));
  for (size_t i = 0; i < entries.size(); ++i) {
    entries[i]->detail = std::make_shared<Contents>(read->range(i).map, read, i);
  }
}

absl::Status ClusterFiles::Read(Entry& entry, Sink sink) {
  const auto contents = std::static_pointer_cast<const Contents>(std::move(entry.detail));
  if (contents != nullptr && contents->read != nullptr) {
    const absl::StatusOr<Pieces> pieces = Collect(*contents, entry.size, context().patience);
    if (Patience::RanOut(pieces.status())) return pieces.status();
    if (pieces.ok()) {
      for (const auto& [offset, bytes] : *pieces) RETURN_IF_ERROR(Pour(bytes, offset, sink));
      return absl::OkStatus();
    }
  }
  return ReadThroughHandle(entry, sink);  // It knows how to wait and try again.
}

absl::Status ClusterFiles::ReadThroughHandle(const Entry& entry, Sink sink) {
  const auto opened = files_.Open(context(), InodeOf(entry), O_RDONLY);
  if (ErrnoOf(opened.status()) == ESTALE) return ChangedWhileRead();
  RETURN_IF_ERROR(WithContext(opened.status(), "cannot read it"));
  client::Handle& handle = **opened;
  for (uint64_t offset = 0; offset < entry.size;) {
    uint64_t end = entry.size;
    if (entry.may_have_holes) {
      const absl::StatusOr<uint64_t> data = handle.Seek(context(), offset, /*data=*/true);
      if (ErrnoOf(data.status()) == ENXIO) break;
      ASSIGN_OR_RETURN(offset, data);
      ASSIGN_OR_RETURN(const uint64_t hole, handle.Seek(context(), offset, /*data=*/false));
      if (hole <= offset) return ChangedWhileRead();
      end = std::min(end, hole);
    }
    while (offset < end) {
      ASSIGN_OR_RETURN(const client::Bytes bytes,
                       handle.Read(context(), offset, std::min(kReadSize, end - offset)));
      if (bytes.size == 0) return ChangedWhileRead();
      RETURN_IF_ERROR(Pour(bytes, offset, sink));
      offset += bytes.size;
    }
  }
  ASSIGN_OR_RETURN(const client::NodePtr after, files_.GetAttr(context(), InodeOf(entry)));
  return std::cmp_equal(after->attr.data_version(), entry.version) ? absl::OkStatus()
                                                                   : ChangedWhileRead();
}

absl::Status ClusterFiles::PutLarge(Copy& copy, Reader read) {
  const InodeId directory = InodeOf(copy.to->self);
  proto::Create create;
  create.set_directory(directory.value());
  create.set_mode(S_IFREG | S_IRUSR | S_IWUSR);
  create.set_unnamed(true);
  ASSIGN_OR_RETURN(const client::NodePtr node, files_.Create(context(), std::move(create)));
  ASSIGN_OR_RETURN(const auto handle, files_.OpenCreated(context(), node, O_WRONLY));
  uint64_t end = 0;
  RETURN_IF_ERROR(read(copy, [&](uint64_t offset, std::span<const char> bytes) {
    end = offset + bytes.size();
    return handle->Write(context(), offset, bytes);
  }));
  RETURN_IF_ERROR(handle->Flush(context()));
  if (end != copy.entry.size) {
    proto::SetAttr grow;
    grow.set_inode(node->id().value());
    grow.set_size(copy.entry.size);
    RETURN_IF_ERROR(files_.SetAttr(context(), std::move(grow)).status());
  }
  Entry blank;
  Fill(*node, blank);
  RETURN_IF_ERROR(SetAttributes(copy.entry, blank));

  copy.made = blank.identity;
  return files_.Link(context(), node->id(), directory, copy.entry.name, /*replace=*/true).status();
}

}  // namespace millrace::sync
