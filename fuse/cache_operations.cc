// The file through which other processes reach the mount's cache: see client/cache/protocol.h.
//
// It is no inode of the cluster's, so these handlers stand in front of the others.

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include <cstring>

#include "common/error.h"
#include "fuse/request.h"

namespace millrace::fuse {
namespace {

constexpr double kChannelAttrSeconds = 3600;

// One opening of the file.
struct Conversation {
  std::mutex mutex;
  std::shared_ptr<const cache::Service::Served> served;  // Guarded by mutex. Until it is read.
};

Conversation& ConversationOf(const fuse_file_info& info) {
  return *reinterpret_cast<Conversation*>(info.fh);
}

// The handlers for every other inode. They are the same for all mounts.
fuse_lowlevel_ops usual;

struct stat ChannelStat() {
  struct stat attr{};
  attr.st_ino = NodeIds::kCacheChannel;
  attr.st_mode = S_IFREG | S_IRUSR | S_IRGRP | S_IROTH;
  attr.st_nlink = 1;
  return attr;
}

void LookUpChannel(fuse_req_t raw, fuse_ino_t parent, const char* name) {
  if (name != cache::kChannelName) return usual.lookup(raw, parent, name);
  const fuse_entry_param entry{.ino = NodeIds::kCacheChannel,
                               .generation = 0,
                               .attr = ChannelStat(),
                               .attr_timeout = kChannelAttrSeconds,
                               .entry_timeout = 0};
  fuse_reply_entry(raw, &entry);
}

void GetChannelAttr(fuse_req_t raw, fuse_ino_t id, fuse_file_info* info) {
  if (id != NodeIds::kCacheChannel) return usual.getattr(raw, id, info);
  const struct stat attr = ChannelStat();
  fuse_reply_attr(raw, &attr, kChannelAttrSeconds);
}

void GetCacheXattr(fuse_req_t raw, fuse_ino_t id, const char* name, size_t room) {
  if (id != NodeIds::kCacheChannel && name != cache::kStatsXattr) {
    return usual.getxattr(raw, id, name, room);
  }
  Request request(raw, Operation::kCache);
  request.Serve([&] {
    if (id == NodeIds::kCacheChannel) return Error(ENODATA);
    // Its counts may gain digits between the question for its size and that for its value.
    constexpr size_t kAmple = 256;
    const std::string stats = request.mount().cache->DescribeStats();
    if (room != 0 && room < stats.size()) return Error(ERANGE);
    room == 0 ? fuse_reply_xattr(raw, kAmple) : fuse_reply_buf(raw, stats.data(), stats.size());
    return absl::OkStatus();
  });
}

void OpenChannel(fuse_req_t raw, fuse_ino_t id, fuse_file_info* info) {
  if (id != NodeIds::kCacheChannel) return usual.open(raw, id, info);
  Request request(raw, Operation::kCache);
  request.Serve([&] {
    if ((info->flags & O_ACCMODE) != O_RDONLY) return Error(EACCES);
    // The mount fetches with its own pass, so it does that only for those who may have a token.
    RETURN_IF_ERROR(
        request.mount().handout.CheckMayHave(request.context().who, fuse_req_ctx(raw)->pid));
    auto conversation = std::make_shared<Conversation>();
    info->fh = reinterpret_cast<uint64_t>(conversation.get());
    info->direct_io = info->noflush = 1;
    request.mount().KeepUntilReleased(info->fh, std::move(conversation));
    if (fuse_reply_open(raw, info) != 0) request.mount().ReleaseKept(info->fh);
    return absl::OkStatus();
  });
}

void ReleaseChannel(fuse_req_t raw, fuse_ino_t id, fuse_file_info* info) {
  if (id != NodeIds::kCacheChannel) return usual.release(raw, id, info);
  static_cast<Mounted*>(fuse_req_userdata(raw))->ReleaseKept(info->fh);
  fuse_reply_err(raw, 0);
}

void AskCache(fuse_req_t raw, fuse_ino_t id, unsigned command, void* /*argument*/,
              fuse_file_info* info, unsigned /*flags*/, const void* input, size_t input_size,
              size_t /*output_size*/) {
  Request request(raw, Operation::kCache);
  request.Serve([&]() -> absl::Status {
    cache::Exchange exchange{};
    if (id != NodeIds::kCacheChannel || command != cache::kAskIoctl ||
        input_size != sizeof exchange) {
      return Error(ENOTTY);
    }
    std::memcpy(&exchange, input, sizeof exchange);
    ASSIGN_OR_RETURN(
        auto served,
        request.mount().cache->Ask(exchange.question, request.context().patience, exchange.reply));
    {
      Conversation& conversation = ConversationOf(*info);
      const std::scoped_lock lock(conversation.mutex);
      conversation.served.swap(served);
    }
    fuse_reply_ioctl(raw, 0, &exchange.reply, sizeof exchange.reply);
    return absl::OkStatus();
  });
}

void ReadChannel(fuse_req_t raw, fuse_ino_t id, size_t size, off_t offset, fuse_file_info* info) {
  if (id != NodeIds::kCacheChannel) return usual.read(raw, id, size, offset, info);
  Conversation& conversation = ConversationOf(*info);
  std::unique_lock lock(conversation.mutex);
  const std::shared_ptr<const cache::Service::Served> served = conversation.served;
  if (served != nullptr && offset + size >= served->size) conversation.served = nullptr;
  lock.unlock();
  std::vector<iovec> pieces;
  if (served != nullptr) {
    for (const std::span<const char> piece : served->Slice(offset, size)) {
      pieces.push_back({.iov_base = const_cast<char*>(piece.data()), .iov_len = piece.size()});
    }
  }
  if (pieces.empty()) {
    fuse_reply_buf(raw, nullptr, 0);
  } else {
    fuse_reply_iov(raw, pieces.data(), static_cast<int>(pieces.size()));
  }
}

// Has these operations give `Code` for the file.
template <int Code, auto... Operations>
void AnswerForChannel(fuse_lowlevel_ops& operations) {
  const auto replace = [&]<auto Operation>() {
    operations.*Operation = [](fuse_req_t raw, fuse_ino_t id, auto... rest) -> void {
      if (id != NodeIds::kCacheChannel) return (usual.*Operation)(raw, id, rest...);
      fuse_reply_err(raw, Code);
    };
  };
  (replace.template operator()<Operations>(), ...);
}

}  // namespace

void AddCacheOperations(fuse_lowlevel_ops& operations) {
  using Ops = fuse_lowlevel_ops;
  usual = operations;
  operations.lookup = LookUpChannel;
  operations.getattr = GetChannelAttr;
  operations.getxattr = GetCacheXattr;
  operations.open = OpenChannel;
  operations.release = ReleaseChannel;
  operations.ioctl = AskCache;
  operations.read = ReadChannel;
  AnswerForChannel<0, &Ops::flush, &Ops::fsync>(operations);
  AnswerForChannel<EPERM, &Ops::setattr, &Ops::setxattr, &Ops::listxattr, &Ops::removexattr,
                   &Ops::link, &Ops::statfs, &Ops::lseek, &Ops::getlk, &Ops::setlk, &Ops::flock,
                   &Ops::copy_file_range>(operations);
}

}  // namespace millrace::fuse
