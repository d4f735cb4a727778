// A client of the cluster, in terms of inodes. The SDK puts paths on top of it, and the mount puts
// the kernel's requests on top of it.
//
// Whatever it says of a file includes this client's buffered writes, and it commits them before any
// change that must come after them.
//
// An inode is either live, and metad's, or part of a ".snapshots". Its number says which.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>

#include "client/bulk/repacker.h"
#include "client/files/handle.h"
#include "client/metadata/metadata.h"
#include "client/metadata/pages.h"
#include "client/snapshots/snapshot_inodes.h"
#include "common/cluster_config.h"
#include "millrace/client.h"

namespace millrace::client {

// Thread-safe.
class FileSystem {
 public:
  // For a cache further up, which must stay as true as the client's own.
  struct Observers {
    std::function<void(const Cache::Dropped&)> on_dropped;
    std::function<absl::Time(InodeId lease)> copies_lapse;  // As in Session::Options.
    OpenFiles::OnWritten on_written;

    // For a client that works for other processes: their jobs, in place of its own.
    std::function<void(proto::Activity&)> report_jobs;
    std::string metrics;  // As in proto::Hello.
  };

  // For a relay, and for tests that inject faults. The defaults are a socket and libfabric.
  struct Transports {
    StreamOpener open_stream;
    blob::Targets::OpenCaller open_caller;
    bool share_memory;  // The caller's buffers are shared with another process.
    std::shared_ptr<cache::NodeCache> cache;  // If there is one.
  };

  static absl::StatusOr<std::unique_ptr<FileSystem>> Connect(const ClusterConfig& config,
                                                             const ClientOptions& options,
                                                             Observers observers = {},
                                                             Transports transports = {});
  ~FileSystem() { Close(); }

  // Stops its threads and ends its registration. Calls fail from then on.
  void Close();

  // --- Names ---

  // Null if the name is absent.
  absl::StatusOr<NodePtr> Lookup(Context& context, InodeId directory, std::string_view name);
  // The entries' nodes are as metad has them: pass them through WithWrites.
  Pages List(InodeId directory);
  absl::StatusOr<NodePtr> Create(Context& context, proto::Create call);
  absl::StatusOr<NodePtr> Link(Context& context, InodeId inode, InodeId directory,
                               std::string_view name, bool replace = false);
  absl::Status Remove(Context& context, InodeId directory, std::string_view name,
                      bool is_directory);
  absl::StatusOr<Answer> Rename(Context& context, proto::Rename call);
  absl::StatusOr<std::string> PathOf(Context& context, InodeId directory);

  // --- Attributes ---

  absl::StatusOr<NodePtr> GetAttr(Context& context, InodeId inode);
  absl::StatusOr<NodePtr> SetAttr(Context& context, proto::SetAttr call);
  absl::StatusOr<NodePtr> WithWrites(Context& context, NodePtr node);
  absl::StatusOr<std::string> GetXattr(Context& context, InodeId inode, std::string_view name);
  absl::StatusOr<std::string> ListXattrs(Context& context, InodeId inode);
  absl::Status SetXattr(Context& context, proto::SetXattr call);

  // --- Contents ---

  // Checks the permissions for the access mode in `flags`.
  absl::StatusOr<std::unique_ptr<Handle>> Open(Context& context, InodeId inode, int flags);
  // For the file's creator, who may use it whatever its mode.
  absl::StatusOr<std::unique_ptr<Handle>> OpenCreated(const Context& context, NodePtr node,
                                                      int flags);
  // Commits all buffered writes, to whichever files.
  absl::Status FlushAll(Context& context) { return open_files_.FlushAll(context.patience); }
  absl::Status Fallocate(Context& context, proto::Fallocate call);
  // Gives the number of bytes copied, which is short only at the end of the source.
  absl::StatusOr<uint64_t> CopyRange(Context& context, proto::CopyRange call);

  // --- The cluster ---

  // Makes all that this client has committed durable.
  absl::Status Sync(Context& context);
  // Also gives the tightest quota that binds `inode`, if that is live.
  absl::StatusOr<std::pair<proto::Space, proto::Quota>> GetSpace(Context& context, InodeId inode);

  // From now on, this client rewrites mostly dead packs in the background when metad asks.
  void RewritePacksAs(const proto::Credentials& who) { repacker_.Enable(who); }

  const ClusterConfig& config() const { return config_; }
  const DataPath& data_path() const { return path_; }
  bool is_read_only() const { return read_only_; }
  bool shares_memory() const { return shares_memory_; }
  Cache& cache() { return cache_; }
  // Keeps an inode from being freed, as opening it does, for as long as the result lives.
  std::shared_ptr<void> Hold(InodeId inode) { return open_files_.Hold(inode).value_or(nullptr); }
  Catalog& snapshots() { return catalog_; }
  // Who answers for an inode, or for a name in a directory.
  Inodes& Of(InodeId inode, std::string_view name = {});
  bool IsOpen(InodeId inode) const { return open_files_.Find(inode) != nullptr; }

 private:
  FileSystem(ClusterConfig config, const ClientOptions& options, Observers observers,
             Transports transports);

  blob::Targets::Options TargetsOptions(blob::Targets::OpenCaller open_caller);
  Session::Options SessionOptions(StreamOpener open_stream, Observers& observers);
  std::unique_ptr<Handle> NewHandle(const Context& context, std::shared_ptr<OpenFile> file,
                                    int flags);
  absl::Status Flush(Context& context, InodeId inode);
  // For calls that may leave parts of blobs unused.
  absl::StatusOr<Answer> ChangeContents(Context& context, InodeId inode, proto::Request request);

  std::once_flag closed_;
  const ClusterConfig config_;
  const bool read_only_;  // By its token. metad would say so only when a write is committed.
  const bool shares_memory_;
  const std::function<bool()> interrupted_;  // For closing, which has no caller's context.
  JobMeter job_;
  Cache cache_;
  blob::MemoryBudget write_behind_;
  blob::MemoryBudget read_ahead_;
  blob::Targets targets_;
  const std::shared_ptr<cache::NodeCache> node_cache_;
  LockWaiters lock_waiters_;
  Session session_;
  Metadata metadata_;
  Allocations allocations_;
  const DataPath path_;
  Catalog catalog_;
  SnapshotInodes snapshot_inodes_;
  Repacker repacker_{path_};
  Compactor compactor_;
  OpenFiles open_files_;
};

}  // namespace millrace::client
