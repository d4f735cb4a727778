// Looking names up, making them, moving them and removing them.

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>

#include "absl/strings/match.h"
#include "common/error.h"
#include "common/permission.h"
#include "common/text.h"
#include "common/warning.h"
#include "fuse/request.h"

namespace millrace::fuse {
namespace {

using client::NodePtr;

constexpr int kMaxCreateAttempts = 100;

void Lookup(fuse_req_t raw, fuse_ino_t parent, const char* name) {
  Request request(raw);
  request.ServeName(parent, [&]() -> absl::Status {
    const InodeId directory = request.Inode(parent);
    ASSIGN_OR_RETURN(const NodePtr node,
                     request.files().Lookup(request.context(), directory, name));
    if (node != nullptr)
      return request.ReplyEntry(request.Entry(parent, name, node->attr, Source::kLookup));
    return request.ReplyEntry(
        {.entry_timeout = request.kernel().NameTimeout(directory, name, InodeId())});
  });
}

void Forget(fuse_req_t raw, size_t count, fuse_forget_data* forgets) {
  Mounted& mount = *static_cast<Mounted*>(fuse_req_userdata(raw));
  for (const fuse_forget_data& forget : std::span(forgets, count)) {
    mount.Forget(forget.ino, forget.nlookup);
  }
  fuse_reply_none(raw);
}

proto::Create NewCreate(const Request& request, fuse_ino_t parent, const char* name, mode_t mode) {
  proto::Create call;
  call.set_directory(request.Inode(parent).value());
  call.set_name(name);
  call.set_mode(mode);
  call.set_umask(S_ISLNK(mode) ? 0 : fuse_req_ctx(request.raw())->umask);
  return call;
}

void Make(fuse_req_t raw, fuse_ino_t parent, const char* name, mode_t mode, dev_t rdev,
          std::string_view link_target) {
  Request request(raw);
  request.ServeName(parent, [&]() -> absl::Status {
    proto::Create call = NewCreate(request, parent, name, mode);
    call.set_rdev(rdev);
    call.set_link_target(link_target);
    ASSIGN_OR_RETURN(const NodePtr node,
                     request.files().Create(request.context(), std::move(call)));
    return request.ReplyEntry(request.Entry(parent, name, node->attr, Source::kChange));
  });
}

// Opens a file that another mount created after the kernel had found its name absent. The kernel
// believes that we create it, so it checks no permission and truncates nothing.
absl::StatusOr<std::unique_ptr<client::Handle>> OpenLoser(Request& request,
                                                          const client::Node& node, int flags) {
  client::Context checking{.who = request.Caller(), .patience = request.context().patience};
  const bool truncate = (flags & O_TRUNC) != 0;
  if (truncate && !MayAccess(node.attr, checking.who, W_OK)) return Error(EACCES);
  RETURN_IF_ERROR(request.files().Open(checking, node.id(), flags).status());
  ASSIGN_OR_RETURN(auto handle, request.files().Open(request.context(), node.id(), flags));
  if (truncate) {
    proto::SetAttr call;
    call.set_inode(node.attr.inode());
    call.set_size(0);
    call.set_mtime_now(true);
    RETURN_IF_ERROR(request.DropPrivileges(*handle));
    RETURN_IF_ERROR(request.files().SetAttr(request.context(), std::move(call)).status());
  }
  return handle;
}

absl::StatusOr<std::unique_ptr<client::Handle>> CreateOrOpen(Request& request,
                                                             const proto::Create& call, int flags,
                                                             bool& is_new) {
  client::FileSystem& files = request.files();
  for (int attempt = 0; attempt < kMaxCreateAttempts; ++attempt) {
    absl::StatusOr<NodePtr> node = files.Create(request.context(), call);
    is_new = node.ok();
    if (is_new) return files.OpenCreated(request.context(), *std::move(node), flags);
    if (ErrnoOf(node.status()) == ESTALE) return Error(ENOENT);
    if (ErrnoOf(node.status()) != EEXIST || (flags & O_EXCL) != 0) return node.status();

    ASSIGN_OR_RETURN(const NodePtr existing,
                     files.Lookup(request.context(), InodeId(call.directory()), call.name()));
    if (existing == nullptr) continue;
    if (!S_ISREG(existing->attr.mode())) break;
    return OpenLoser(request, *existing, flags);
  }
  return Error(ESTALE);  // The kernel walks the path again.
}

// If the kernel does not take the reply, it will neither release the file nor forget it.
absl::Status ReplyCreated(Request& request, const fuse_entry_param& entry,
                          const fuse_file_info& info) {
  if (fuse_reply_create(request.raw(), &entry, &info) != 0) {
    request.mount().Release(info);
    request.mount().Forget(entry.ino, 1);
  }
  return absl::OkStatus();
}

void Create(fuse_req_t raw, fuse_ino_t parent, const char* name, mode_t mode,
            fuse_file_info* info) {
  Request request(raw);
  request.Serve([&]() -> absl::Status {
    const proto::Create call = NewCreate(request, parent, name, mode);
    bool is_new = false;
    ASSIGN_OR_RETURN(auto handle, CreateOrOpen(request, call, info->flags & ~O_SYNC, is_new));
    const NodePtr node = handle->LastKnown();
    fuse_entry_param entry = request.Entry(parent, name, node->attr, Source::kChange);
    request.mount().Keep(std::move(handle), *info);
    if (is_new) entry.attr_timeout = request.kernel().NewFileTimeout(node->attr);
    return ReplyCreated(request, entry, *info);
  });
}

void CreateUnnamed(fuse_req_t raw, fuse_ino_t parent, mode_t mode, fuse_file_info* info) {
  Request request(raw);
  request.ServeName(parent, [&]() -> absl::Status {
    proto::Create call = NewCreate(request, parent, "", mode);
    call.set_unnamed(true);
    ASSIGN_OR_RETURN(const NodePtr node, request.files().Create(request.context(), call));
    ASSIGN_OR_RETURN(auto handle,
                     request.files().OpenCreated(request.context(), node, info->flags & ~O_SYNC));
    request.kernel().Reference(node->id(), nullptr);
    fuse_entry_param entry{.ino = node->attr.inode(), .attr = StatOf(node->attr)};
    entry.attr.st_nlink = 1;  // The kernel takes one off.
    request.mount().Keep(std::move(handle), *info);
    return ReplyCreated(request, entry, *info);
  });
}

void Link(fuse_req_t raw, fuse_ino_t inode, fuse_ino_t parent, const char* name) {
  Request request(raw);
  request.ServeName(parent, [&]() -> absl::Status {
    const InodeId directory = request.Inode(parent);
    ASSIGN_OR_RETURN(
        const NodePtr node,
        request.files().Link(request.context(), request.Inode(inode), directory, name));
    return request.ReplyEntry(request.Entry(parent, name, node->attr, Source::kChange));
  });
}

void Remove(fuse_req_t raw, fuse_ino_t parent, const char* name, bool is_directory) {
  Request request(raw);
  request.ServeName(parent, [&] {
    absl::Status removed =
        request.files().Remove(request.context(), request.Inode(parent), name, is_directory);
    // The caller gets only the number, which does not say that snapshots are in the way.
    if (absl::StrContains(removed.message(), "snapshot") && ErrnoOf(removed) != EROFS) {
      Warn(WithContext(removed, "cannot remove " + Quote(name)).message());
    }
    RETURN_IF_ERROR(removed);
    return request.ReplyOk();
  });
}

void Rename(fuse_req_t raw, fuse_ino_t from, const char* from_name, fuse_ino_t to,
            const char* to_name, unsigned flags) {
  Request request(raw);
  request.ServeName(from, [&]() -> absl::Status {
    if (flags != 0 && flags != RENAME_NOREPLACE && flags != RENAME_EXCHANGE) return Error(EINVAL);
    proto::Rename call;
    call.set_from_directory(request.Inode(from).value());
    call.set_from_name(from_name);
    call.set_to_directory(request.Inode(to).value());
    call.set_to_name(to_name);
    if (flags == RENAME_NOREPLACE) call.set_mode(proto::Rename::NO_REPLACE);
    if (flags == RENAME_EXCHANGE) call.set_mode(proto::Rename::EXCHANGE);
    ASSIGN_OR_RETURN(const client::Answer answer,
                     request.files().Rename(request.context(), std::move(call)));
    for (const proto::Name& name : answer.response.names()) {
      const bool forward = InodeId(name.directory()) == request.Inode(to);
      request.mount().ids.NoteMoved(InodeId(name.inode()), forward ? from : to,
                                    forward ? to : from);
    }
    request.kernel().NoteRename(request.Inode(from), request.Inode(to));
    return request.ReplyOk();
  });
}

}  // namespace

void AddNameOperations(fuse_lowlevel_ops& operations) {
  operations.lookup = Lookup;
  operations.forget_multi = Forget;
  operations.forget = [](fuse_req_t raw, fuse_ino_t inode, uint64_t count) {
    fuse_forget_data forget{.ino = inode, .nlookup = count};
    Forget(raw, 1, &forget);
  };
  operations.create = Create;
  operations.tmpfile = CreateUnnamed;
  operations.mknod = [](fuse_req_t raw, fuse_ino_t parent, const char* name, mode_t mode,
                        dev_t rdev) { Make(raw, parent, name, mode, rdev, {}); };
  operations.mkdir = [](fuse_req_t raw, fuse_ino_t parent, const char* name, mode_t mode) {
    Make(raw, parent, name, S_IFDIR | mode, 0, {});
  };
  operations.symlink = [](fuse_req_t raw, const char* target, fuse_ino_t parent, const char* name) {
    Make(raw, parent, name, S_IFLNK | ACCESSPERMS, 0, target);
  };
  operations.link = Link;
  operations.unlink = [](fuse_req_t raw, fuse_ino_t parent, const char* name) {
    Remove(raw, parent, name, /*is_directory=*/false);
  };
  operations.rmdir = [](fuse_req_t raw, fuse_ino_t parent, const char* name) {
    Remove(raw, parent, name, /*is_directory=*/true);
  };
  operations.rename = Rename;
}

}  // namespace millrace::fuse
