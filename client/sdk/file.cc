#include "millrace/file.h"

#include "client/sdk/state.h"
#include "common/error.h"

namespace millrace {
namespace {

// Runs `work(handle, context)` on an open file.
template <typename State, typename Work>
auto Use(const std::unique_ptr<State>& state, Work work)
    -> decltype(work(*state->handle, std::declval<client::Context&>())) {
  if (state == nullptr) return Error(EBADF, "the file is closed");
  const auto waiting = state->client->job().BeginOperation();
  client::Context context = state->client->NewContext();
  return About(state->path, work(*state->handle, context));
}

}  // namespace

File::File(std::unique_ptr<State> state) : state_(std::move(state)) {}
File::File(File&&) noexcept = default;
File& File::operator=(File&&) noexcept = default;
File::~File() = default;

absl::StatusOr<size_t> File::Read(uint64_t offset, std::span<char> buffer) const {
  return Use(state_,
             [&](client::Handle& handle, client::Context& context) -> absl::StatusOr<size_t> {
               if (!handle.readable()) return Error(EBADF, "the file is not open for reading");
               return handle.ReadInto(context, offset, buffer);
             });
}

absl::Status File::Write(uint64_t offset, std::span<const char> bytes) const {
  return Use(state_, [&](client::Handle& handle, client::Context& context) {
    const bool append = (handle.flags() & O_APPEND) != 0;
    return handle.Write(context, append ? std::nullopt : std::optional(offset), bytes);
  });
}

absl::Status File::Flush() const {
  return Use(state_, [](client::Handle& handle, client::Context& context) {
    return handle.Flush(context);
  });
}

absl::Status File::Sync() const {
  return Use(state_,
             [](client::Handle& handle, client::Context& context) { return handle.Sync(context); });
}

absl::Status File::Truncate(uint64_t size) const {
  return Use(state_, [&](client::Handle& handle, client::Context& context) {
    if (!handle.writable()) return Error(EBADF, "the file is not open for writing");
    RETURN_IF_ERROR(handle.Fence(context));
    proto::SetAttr call;
    call.set_inode(handle.inode().value());
    call.set_size(size);
    call.set_mtime_now(true);
    call.set_through_handle(true);
    return state_->client->files->SetAttr(context, std::move(call)).status();
  });
}

absl::StatusOr<FileInfo> File::Stat() const {
  return Use(state_,
             [&](client::Handle& handle, client::Context& context) -> absl::StatusOr<FileInfo> {
               ASSIGN_OR_RETURN(const client::NodePtr node,
                                state_->client->files->GetAttr(context, handle.inode()));
               return InfoOf(node->attr);
             });
}

// The bytes are durable before the name leads to them.
absl::Status File::Publish() const {
  return Use(state_, [&](client::Handle& handle, client::Context& context) {
    client::FileSystem& files = *state_->client->files;
    const State::Destination& to = *state_->destination;
    RETURN_IF_ERROR(handle.Sync(context));
    ASSIGN_OR_RETURN(const client::NodePtr there, files.Lookup(context, to.directory, to.name));
    // An earlier Close may have been interrupted too late.
    if (there == nullptr || there->id() != handle.inode()) {
      RETURN_IF_ERROR(
          files.Link(context, handle.inode(), to.directory, to.name, to.replace).status());
    }
    return files.Sync(context);
  });
}

absl::Status File::Close() {
  absl::Status flushed = state_ != nullptr && state_->destination ? Publish() : Flush();
  if (ErrnoOf(flushed) != EINTR) state_.reset();
  return flushed;
}

}  // namespace millrace
