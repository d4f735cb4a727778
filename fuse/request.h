// What the handlers of the kernel's requests have in common.
#pragma once

#include <fuse3/fuse_lowlevel.h>

#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "client/cache/service.h"
#include "client/file_system.h"
#include "client/jobs/callers.h"
#include "common/monitoring/instruments.h"
#include "fuse/handout.h"
#include "fuse/kernel_cache.h"

namespace millrace::fuse {

// A file or directory that the kernel has open.
struct Opened {
  std::unique_ptr<client::Handle> handle;
  bool direct = false;  // It bypasses the page cache.

  // When a read last ran out of time, in the clock's nanoseconds.
  std::atomic<int64_t> read_gave_up = 0;

  // The part of a directory's listing that is being read. The kernel sends one readdir at a time.
  std::optional<client::Pages> pages;
  std::optional<client::Answer> page;
  int position = 0;  // Where the last reply started.
};

// The kinds into which metrics sort the kernel's requests. kCache is the SDK's use of the cache.
enum class Operation : uint8_t { kMetadata, kRead, kWrite, kFlush, kSync, kLock, kCache };
inline constexpr size_t kOperationKinds = static_cast<size_t>(Operation::kCache) + 1;

// Everything that belongs to one mount.
class Mounted {
 public:
  // Fills in `info` for the reply to an open.
  void Keep(std::unique_ptr<client::Handle> handle, fuse_file_info& info);
  static Opened& Of(const fuse_file_info& info);
  // Commits its writes and drops its locks.
  void Release(const fuse_file_info& info);

  // The same for a file that has no handle, and whatever it has instead.
  void KeepUntilReleased(uint64_t key, std::shared_ptr<void> state);
  void ReleaseKept(uint64_t key);

  // The kernel gives up references to a node.
  void Forget(fuse_ino_t id, uint64_t count);

  std::array<monitoring::Operations, kOperationKinds> requests;
  monitoring::Counter read_bytes;
  monitoring::Counter written_bytes;
  const std::unique_ptr<client::Callers> callers = std::make_unique<client::Callers>();

  NodeIds ids;
  KernelCache kernel{ids};
  std::unique_ptr<client::FileSystem> files;
  std::unique_ptr<cache::Service> cache;  // If it has one.
  Handout handout;
  std::atomic<bool> stopping = false;
  bool direct_writes_drop_pages = false;  // As they do from Linux 6.6.
  bool use_epoch = false;                 // If the kernel has it.

 private:
  // The kernel releases nothing when it is cut off, so what is left here is closed at the end.
  std::mutex mutex_;
  absl::flat_hash_map<const Opened*, std::unique_ptr<Opened>> opened_;  // Guarded by mutex_.
  absl::flat_hash_map<uint64_t, std::shared_ptr<void>> kept_;           // Guarded by mutex_.
};

// The kind of reply in which a name reaches the kernel.
enum class Source : uint8_t { kLookup, kListing, kChange };

// One request, which gets exactly one reply. Its context must not wait after that.
class Request {
 public:
  explicit Request(fuse_req_t raw, Operation operation = Operation::kMetadata);
  Request(const Request&) = delete;
  Request& operator=(const Request&) = delete;
  ~Request();

  fuse_req_t raw() const { return raw_; }
  Mounted& mount() const { return mount_; }
  client::FileSystem& files() const { return *mount_.files; }
  KernelCache& kernel() const { return mount_.kernel; }
  client::Context& context() { return context_; }
  InodeId Inode(fuse_ino_t id) const { return mount_.ids.InodeOf(id); }

  // The caller's real credentials, for the few checks that the kernel leaves to us. They are slow
  // to find.
  proto::Credentials Caller() const;

  // Runs `handler`, which either replies and gives OK, or gives the error to reply with.
  void Serve(absl::FunctionRef<absl::Status()> handler);
  // The same for a request about a name in a directory: if that is gone, so is the name. But a
  // deleted snapshot must not pass for one with fewer files.
  void ServeName(fuse_ino_t directory, absl::FunctionRef<absl::Status()> handler);

  void NoteRead(uint64_t bytes);
  void NoteWritten(uint64_t bytes);

  // These give OK, for a handler to return.
  absl::Status ReplyOk();
  absl::Status ReplyEntry(const fuse_entry_param& entry);

  // Describes a name to the kernel, which then holds a reference to its inode. Attributes that come
  // in the reply to a change are not to be cached, since an invalidation does not overrule them.
  fuse_entry_param Entry(fuse_ino_t parent, std::string_view name, const proto::Attr& attr,
                         Source source);

  // Clears the set-id bits, as changing a file does unless root does it.
  absl::Status DropPrivileges(const client::Handle& handle);
  uint32_t WithoutPrivileges(const proto::Attr& attr) const;

 private:
  bool Interrupted() const;

  fuse_req_t raw_;
  Mounted& mount_;
  client::Context context_;
  const Operation operation_;
  const uint64_t start_micros_ = monitoring::NowMicros();
  client::JobMeter& job_;
  client::JobMeter::Span waiting_;
  bool failed_ = false;
};

struct stat StatOf(const proto::Attr& attr);

// Each adds the handlers of its file.
void AddNameOperations(fuse_lowlevel_ops& operations);
void AddAttributeOperations(fuse_lowlevel_ops& operations);
void AddFileOperations(fuse_lowlevel_ops& operations);
void AddDirectoryOperations(fuse_lowlevel_ops& operations);
void AddLockOperations(fuse_lowlevel_ops& operations);
void AddCacheOperations(fuse_lowlevel_ops& operations);  // After all the others.

}  // namespace millrace::fuse
