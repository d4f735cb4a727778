// Attributes, extended attributes and the size of the file system.

#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>

#include <algorithm>
#include <optional>
#include <string>

#include "client/mount_origin.h"
#include "common/acl.h"
#include "common/error.h"
#include "common/limits.h"
#include "common/stripes.h"
#include "fuse/request.h"

namespace millrace::fuse {
namespace {

using client::NodePtr;

// Beyond the years 1677 to 2262, it saturates.
int64_t NanosOf(const timespec& time) { return absl::ToUnixNanos(absl::TimeFromTimespec(time)); }

void GetAttr(fuse_req_t raw, fuse_ino_t inode, fuse_file_info* info) {
  Request request(raw);
  request.Serve([&]() -> absl::Status {
    ASSIGN_OR_RETURN(const NodePtr node,
                     request.files().GetAttr(request.context(), request.Inode(inode)));
    // With a handle, the kernel is asking on behalf of a read.
    const std::optional<timespec> stir =
        info != nullptr ? request.kernel().RevalidateForRead(node->attr) : std::nullopt;
    struct stat attr = StatOf(node->attr);
    attr.st_mtim = stir.value_or(attr.st_mtim);
    fuse_reply_attr(raw, &attr, stir ? 0 : request.kernel().AttrTimeout(node->attr));
    return absl::OkStatus();
  });
}

proto::SetAttr NewSetAttr(InodeId inode, const struct stat& attr, int fields) {
  const auto has = [&](int field) { return (fields & field) != 0; };
  proto::SetAttr call;
  call.set_inode(inode.value());
  if (has(FUSE_SET_ATTR_MODE)) call.set_mode(attr.st_mode & ALLPERMS);
  if (has(FUSE_SET_ATTR_UID)) call.set_uid(attr.st_uid);
  if (has(FUSE_SET_ATTR_GID)) call.set_gid(attr.st_gid);
  if (has(FUSE_SET_ATTR_SIZE)) call.set_size(attr.st_size);
  call.set_atime_now(has(FUSE_SET_ATTR_ATIME_NOW));
  if (has(FUSE_SET_ATTR_ATIME) && !call.atime_now()) call.set_atime(NanosOf(attr.st_atim));
  // The kernel leaves the time of a truncation to us.
  call.set_mtime_now(has(FUSE_SET_ATTR_MTIME_NOW) ||
                     (call.has_size() && !has(FUSE_SET_ATTR_MTIME)));
  if (has(FUSE_SET_ATTR_MTIME) && !call.mtime_now()) call.set_mtime(NanosOf(attr.st_mtim));
  return call;
}

void SetAttr(fuse_req_t raw, fuse_ino_t inode, struct stat* attr, int fields,
             fuse_file_info* info) {
  Request request(raw);
  request.Serve([&]() -> absl::Status {
    client::FileSystem& files = request.files();
    proto::SetAttr call = NewSetAttr(request.Inode(inode), *attr, fields);
    if (info != nullptr && call.has_size()) {
      RETURN_IF_ERROR(Mounted::Of(*info).handle->Fence(request.context()));
    }
    if ((fields & FUSE_SET_ATTR_KILL_SUID) != 0 && !call.has_mode()) {
      ASSIGN_OR_RETURN(const NodePtr old, files.GetAttr(request.context(), request.Inode(inode)));
      const uint32_t mode = request.WithoutPrivileges(old->attr);
      if (mode != old->attr.mode()) call.set_mode(mode & ALLPERMS);
    }
    ASSIGN_OR_RETURN(const NodePtr node, files.SetAttr(request.context(), std::move(call)));
    if (S_ISDIR(node->attr.mode())) request.kernel().NotePermissionsChanged(node->id());
    const struct stat result = StatOf(node->attr);
    fuse_reply_attr(raw, &result, 0);
    return absl::OkStatus();
  });
}

void ReadLink(fuse_req_t raw, fuse_ino_t inode) {
  Request request(raw);
  request.Serve([&]() -> absl::Status {
    ASSIGN_OR_RETURN(const NodePtr node,
                     request.files().GetAttr(request.context(), request.Inode(inode)));
    fuse_reply_readlink(raw, node->attr.link_target().c_str());
    return absl::OkStatus();
  });
}

absl::Status ReplyXattr(fuse_req_t raw, const absl::StatusOr<std::string>& value, size_t room) {
  RETURN_IF_ERROR(value.status());
  if (room != 0 && room < value->size()) return Error(ERANGE);
  if (room == 0) {
    fuse_reply_xattr(raw, value->size());
  } else {
    fuse_reply_buf(raw, value->data(), value->size());
  }
  return absl::OkStatus();
}

void GetXattr(fuse_req_t raw, fuse_ino_t id, const char* name, size_t room) {
  Request request(raw);
  request.Serve([&] {
    client::FileSystem& files = request.files();
    const InodeId inode = request.Inode(id);
    if (name == client::kClusterXattr) {
      return ReplyXattr(raw, request.mount().handout.For(request.Caller(), fuse_req_ctx(raw)->pid),
                        room);
    }
    if (name == client::kPathXattr)
      return ReplyXattr(raw, files.PathOf(request.context(), inode), room);
    return ReplyXattr(raw, files.GetXattr(request.context(), inode, name), room);
  });
}

void ListXattrs(fuse_req_t raw, fuse_ino_t inode, size_t room) {
  Request request(raw);
  request.Serve([&] {
    return ReplyXattr(raw, request.files().ListXattrs(request.context(), request.Inode(inode)),
                      room);
  });
}

void ChangeXattr(fuse_req_t raw, fuse_ino_t inode, std::string_view name,
                 std::optional<std::string_view> value, int flags) {
  Request request(raw);
  request.Serve([&] {
    proto::SetXattr call;
    call.set_inode(request.Inode(inode).value());
    call.set_name(name);
    if (value) call.set_value(*value);
    call.set_must_exist((flags & XATTR_REPLACE) != 0);
    call.set_must_not_exist((flags & XATTR_CREATE) != 0);
    // Whether a new ACL clears the set-group-id bit depends on the caller's groups.
    if (name == kAccessAclName && request.context().who.uid() != 0) {
      request.context().who = request.Caller();
    }
    RETURN_IF_ERROR(request.files().SetXattr(request.context(), std::move(call)));
    if (name == kAccessAclName) request.kernel().NotePermissionsChanged(request.Inode(inode));
    return request.ReplyOk();
  });
}

// A quota takes the place of the cluster's size, but promises no room that the cluster lacks.
void ShowQuota(const proto::Quota& quota, struct statvfs& result) {
  if (const uint64_t limit = quota.limit_bytes(); limit != 0) {
    result.f_blocks = DivideRoundingUp(limit, kFrameSize);
    const uint64_t used = DivideRoundingUp(quota.used_bytes(), kFrameSize);
    result.f_bfree = result.f_blocks - std::min(used, result.f_blocks);
    result.f_bavail = std::min(result.f_bavail, result.f_bfree);
  }
  if (const uint64_t limit = quota.limit_files(); limit != 0) {
    result.f_files = limit;
    result.f_ffree = result.f_favail = limit - std::min(quota.used_files(), limit);
  }
}

void StatFs(fuse_req_t raw, fuse_ino_t inode) {
  Request request(raw);
  request.Serve([&]() -> absl::Status {
    ASSIGN_OR_RETURN(const NodePtr node,
                     request.files().GetAttr(request.context(), request.Inode(inode)));
    ASSIGN_OR_RETURN(const auto room, request.files().GetSpace(request.context(), node->id()));
    const auto& [space, quota] = room;
    // Counted in the bytes of files that have the layout of this directory.
    const proto::Layout& layout = node->attr.layout();
    const uint64_t stored_per_block = uint64_t{kFrameSize} * std::max(TargetsNeeded(layout), 1U) /
                                      std::max(layout.data_shards(), 1U);
    const uint64_t free =
        space.capacity_bytes() - std::min(space.used_bytes(), space.capacity_bytes());
    struct statvfs result{};
    result.f_bsize = result.f_frsize = kFrameSize;
    result.f_blocks = space.capacity_bytes() / stored_per_block;
    result.f_bfree = result.f_bavail = free / stored_per_block;
    result.f_ffree = result.f_favail = UINT32_MAX;  // There is no fixed number of inodes.
    result.f_files = space.inodes() + result.f_ffree;
    result.f_namemax = kMaxNameLength;
    ShowQuota(quota, result);
    fuse_reply_statfs(raw, &result);
    return absl::OkStatus();
  });
}

}  // namespace

void AddAttributeOperations(fuse_lowlevel_ops& operations) {
  operations.getattr = GetAttr;
  operations.setattr = SetAttr;
  operations.readlink = ReadLink;
  operations.getxattr = GetXattr;
  operations.listxattr = ListXattrs;
  operations.setxattr = [](fuse_req_t raw, fuse_ino_t inode, const char* name, const char* value,
                           size_t size, int flags) {
    ChangeXattr(raw, inode, name, std::string_view(value, size), flags);
  };
  operations.removexattr = [](fuse_req_t raw, fuse_ino_t inode, const char* name) {
    ChangeXattr(raw, inode, name, std::nullopt, 0);
  };
  operations.statfs = StatFs;
}

}  // namespace millrace::fuse
