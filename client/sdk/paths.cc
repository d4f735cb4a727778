// Client: the operations on one path.

#include <sys/stat.h>
#include <unistd.h>

#include "client/path_walk.h"
#include "client/sdk/state.h"
#include "common/error.h"
#include "common/permission.h"
#include "common/text.h"

namespace millrace {
namespace {

using client::Answer;
using client::Context;
using client::FileSystem;
using client::LastLink;
using client::NodePtr;
using client::Place;

constexpr int kOpenFlags =
    O_ACCMODE | O_CREAT | O_EXCL | O_TRUNC | O_APPEND | O_NOFOLLOW | O_SYNC | O_DSYNC | O_CLOEXEC;
constexpr int kMaxOpenAttempts = 100;

// Runs `work(files, context)`, and names the path in its error.
template <typename Work>
auto On(const Client::State& state, std::string_view path, Work work) {
  const auto waiting = state.job().BeginOperation();
  Context context = state.NewContext();
  auto result = work(*state.files, context);
  return About(path, std::move(result));
}

absl::StatusOr<NodePtr> CreateAt(const Client::State& state, Context& context, const Place& place,
                                 uint32_t mode, std::string_view link_target = {}) {
  if (place.name.empty()) return Error(EEXIST);
  if (place.ends_in_slash && !S_ISDIR(mode)) return Error(S_ISREG(mode) ? EISDIR : ENOENT);
  proto::Create call;
  call.set_directory(place.directory.value());
  call.set_name(place.name);
  call.set_mode(mode);
  call.set_umask(S_ISLNK(mode) ? 0 : state.umask);
  call.set_link_target(link_target);
  return state.files->Create(context, std::move(call));
}

absl::Status Resize(FileSystem& files, Context& context, InodeId inode, uint64_t size) {
  proto::SetAttr call;
  call.set_inode(inode.value());
  call.set_size(size);
  call.set_mtime_now(true);
  return files.SetAttr(context, std::move(call)).status();
}

absl::StatusOr<std::unique_ptr<client::Handle>> TryOpen(const Client::State& state,
                                                        Context& context, std::string_view path,
                                                        int flags, uint32_t mode) {
  FileSystem& files = *state.files;
  const bool exclusive = (flags & O_CREAT) != 0 && (flags & O_EXCL) != 0;
  LastLink last = (flags & O_NOFOLLOW) != 0 ? LastLink::kKeep : LastLink::kFollow;
  if (exclusive) last = LastLink::kDoNotLook;
  ASSIGN_OR_RETURN(const Place place, Walk(files, context, path, last));
  if (place.node == nullptr || exclusive) {
    if ((flags & O_CREAT) == 0) return Error(ENOENT);
    ASSIGN_OR_RETURN(NodePtr node, CreateAt(state, context, place, S_IFREG | (mode & ALLPERMS)));
    return files.OpenCreated(context, std::move(node), flags);
  }
  const uint32_t type = place.node->attr.mode();
  if (S_ISDIR(type)) return Error(EISDIR);
  if (S_ISLNK(type)) return Error(ELOOP);
  if (!S_ISREG(type)) return Error(ENXIO, "it is not a regular file");
  ASSIGN_OR_RETURN(auto handle, files.Open(context, place.node->id(), flags));
  if ((flags & O_TRUNC) != 0) RETURN_IF_ERROR(Resize(files, context, handle->inode(), 0));
  return handle;
}

absl::Status Remove(const Client::State& state, std::string_view path, bool is_directory) {
  return On(state, path, [&](FileSystem& files, Context& context) -> absl::Status {
    const bool needs_look = !is_directory && path.ends_with('/');
    ASSIGN_OR_RETURN(const Place place, Walk(files, context, path,
                                             needs_look ? LastLink::kKeep : LastLink::kDoNotLook));
    if (place.name.empty()) return Error(is_directory ? EINVAL : EISDIR);
    return files.Remove(context, place.directory, place.name, is_directory);
  });
}

}  // namespace

absl::StatusOr<File> Client::Open(std::string_view path, int flags, uint32_t mode) const {
  return On(*state_, path, [&](FileSystem&, Context& context) -> absl::StatusOr<File> {
    if ((flags & ~kOpenFlags) != 0 || (flags & O_ACCMODE) == O_ACCMODE) {
      return Error(EINVAL, "these flags of open are not supported");
    }
    for (int attempt = 1;; ++attempt) {
      auto handle = TryOpen(*state_, context, path, flags, mode);
      if (handle.ok()) {
        return File(std::make_unique<File::State>(
            state_, ForkSafePtr<client::Handle>(handle->release()), std::string(path)));
      }
      // Somebody else created or removed it between our two steps.
      const int code = ErrnoOf(handle.status());
      const bool raced = code == ESTALE || (code == EEXIST && (flags & O_EXCL) == 0);
      if (!raced || attempt == kMaxOpenAttempts) return handle.status();
    }
  });
}

absl::StatusOr<File> Client::OpenAtomic(std::string_view path, bool exclusive,
                                        uint32_t mode) const {
  return On(*state_, path, [&](FileSystem& files, Context& context) -> absl::StatusOr<File> {
    ASSIGN_OR_RETURN(const Place place, Walk(files, context, path, LastLink::kFollow));
    const proto::Attr* const old = place.node != nullptr ? &place.node->attr : nullptr;
    if (old != nullptr && exclusive) return Error(EEXIST);
    if (place.ends_in_slash || (old != nullptr && S_ISDIR(old->mode()))) return Error(EISDIR);
    if (old != nullptr && !MayAccess(*old, context.who, W_OK)) return Error(EACCES);
    proto::Create call;
    call.set_directory(place.directory.value());
    call.set_mode(S_IFREG | ((old != nullptr ? old->mode() : mode) & ACCESSPERMS));
    call.set_umask(old != nullptr ? 0 : state_->umask);
    call.set_unnamed(true);
    ASSIGN_OR_RETURN(NodePtr node, files.Create(context, std::move(call)));
    ASSIGN_OR_RETURN(auto handle, files.OpenCreated(context, std::move(node), O_RDWR));
    return File(std::make_unique<File::State>(
        state_, ForkSafePtr<client::Handle>(handle.release()), std::string(path),
        File::State::Destination{place.directory, place.name, !exclusive}));
  });
}

absl::StatusOr<FileInfo> Client::Stat(std::string_view path) const {
  return On(*state_, path, [&](FileSystem& files, Context& context) -> absl::StatusOr<FileInfo> {
    ASSIGN_OR_RETURN(const NodePtr node, Find(files, context, path));
    return InfoOf(node->attr);
  });
}

absl::Status Client::List(std::string_view path,
                          const std::function<bool(const DirectoryEntry&)>& visit) const {
  return On(*state_, path, [&](FileSystem& files, Context& context) -> absl::Status {
    ASSIGN_OR_RETURN(const NodePtr directory, Find(files, context, path));
    client::Pages pages = files.List(directory->id());
    for (uint64_t cursor = 0;;) {
      context.patience.NoteProgress();
      ASSIGN_OR_RETURN(const Answer page, pages.Get(context, cursor));
      for (int i = 0; i < std::ssize(page.entries); ++i) {
        const proto::Listing::Entry& entry = page.response.listing().entries(i);
        DirectoryEntry item{.name = entry.name(),
                            .info = {.inode = entry.inode(), .mode = entry.type()}};
        if (page.entries[i] != nullptr) {
          context.patience.NoteProgress();
          ASSIGN_OR_RETURN(const NodePtr node, files.WithWrites(context, page.entries[i]));
          item.info = InfoOf(node->attr);
        }
        if (!visit(item)) return absl::OkStatus();
        cursor = entry.cursor();
      }
      if (page.response.listing().finished()) return absl::OkStatus();
    }
  });
}

absl::StatusOr<std::vector<DirectoryEntry>> Client::List(std::string_view path) const {
  std::vector<DirectoryEntry> entries;
  RETURN_IF_ERROR(List(path, [&](const DirectoryEntry& entry) {
    entries.push_back(entry);
    return true;
  }));
  return entries;
}

absl::Status Client::MakeDirectory(std::string_view path, uint32_t mode) const {
  return On(*state_, path, [&](FileSystem& files, Context& context) -> absl::Status {
    ASSIGN_OR_RETURN(const Place place, Walk(files, context, path, LastLink::kDoNotLook));
    absl::Status made =
        CreateAt(*state_, context, place, S_IFDIR | (mode & (ACCESSPERMS | S_ISVTX))).status();
    // A token's refusal comes first at metad, but programs expect to hear that it exists.
    const bool refused = ErrnoOf(made) == EACCES || ErrnoOf(made) == EROFS;
    const bool exists =
        refused && files.Lookup(context, place.directory, place.name).value_or(nullptr) != nullptr;
    return exists ? Error(EEXIST) : made;
  });
}

absl::Status Client::RemoveDirectory(std::string_view path) const {
  return Remove(*state_, path, /*is_directory=*/true);
}

absl::Status Client::Unlink(std::string_view path) const {
  return Remove(*state_, path, /*is_directory=*/false);
}

absl::Status Client::Rename(std::string_view from, std::string_view to) const {
  Context context = state_->NewContext();
  FileSystem& files = *state_->files;
  ASSIGN_OR_RETURN(const Place source, About(from, Walk(files, context, from, LastLink::kKeep)));
  ASSIGN_OR_RETURN(const Place target, About(to, Walk(files, context, to, LastLink::kDoNotLook)));
  if (source.name.empty() || target.name.empty()) return About(from, Error(EBUSY));
  if (source.node == nullptr) return About(from, Error(ENOENT));
  if (target.ends_in_slash && !S_ISDIR(source.node->attr.mode())) return About(to, Error(ENOTDIR));
  proto::Rename call;
  call.set_from_directory(source.directory.value());
  call.set_from_name(source.name);
  call.set_to_directory(target.directory.value());
  call.set_to_name(target.name);
  const absl::Status renamed = files.Rename(context, std::move(call)).status();
  return WithContext(renamed, "cannot rename " + Quote(from) + " to " + Quote(to));
}

absl::Status Client::Truncate(std::string_view path, uint64_t size) const {
  return On(*state_, path, [&](FileSystem& files, Context& context) -> absl::Status {
    ASSIGN_OR_RETURN(const NodePtr node, Find(files, context, path));
    return Resize(files, context, node->id(), size);
  });
}

absl::Status Client::MakeSymlink(std::string_view target, std::string_view path) const {
  return On(*state_, path, [&](FileSystem& files, Context& context) -> absl::Status {
    ASSIGN_OR_RETURN(const Place place, Walk(files, context, path, LastLink::kDoNotLook));
    return CreateAt(*state_, context, place, S_IFLNK | ACCESSPERMS, target).status();
  });
}

absl::StatusOr<std::string> Client::ReadSymlink(std::string_view path) const {
  return On(*state_, path, [&](FileSystem& files, Context& context) -> absl::StatusOr<std::string> {
    ASSIGN_OR_RETURN(const NodePtr node, Find(files, context, path, LastLink::kKeep));
    if (!S_ISLNK(node->attr.mode())) return Error(EINVAL, "it is not a symbolic link");
    return node->attr.link_target();
  });
}

absl::Status Client::SetLayout(std::string_view path, const Layout& layout) const {
  return On(*state_, path, [&](FileSystem& files, Context& context) -> absl::Status {
    ASSIGN_OR_RETURN(const NodePtr node, Find(files, context, path));
    proto::SetAttr call;
    call.set_inode(node->attr.inode());
    *call.mutable_layout() = ProtoOf(layout);
    return files.SetAttr(context, std::move(call)).status();
  });
}

}  // namespace millrace
