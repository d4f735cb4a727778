// The Millrace SDK.
//
//   auto client = millrace::Client::Connect();  // The cluster named by MILLRACE_CLUSTER.
//   auto file = client->Open("/runs/7/log", O_WRONLY | O_CREAT);
//   absl::Status status = file->Write(0, std::string_view("step 1\n"));
//
// Failures carry the errno that a local file system would give: see error.h. While a daemon that a
// call needs is away, the call waits, and fails with EIO after ClientOptions::timeout.
#pragma once

#include <fcntl.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "millrace/buffer.h"    // IWYU pragma: export
#include "millrace/error.h"     // IWYU pragma: export
#include "millrace/file.h"      // IWYU pragma: export
#include "millrace/snapshot.h"  // IWYU pragma: export
#include "millrace/types.h"     // IWYU pragma: export

namespace millrace {

struct ClientOptions {
  // The directory given to `millrace up`, or a client configuration file. By default, the value of
  // MILLRACE_CLUSTER.
  std::string cluster;
  std::string configuration;  // The text of such a file, which is then used instead.

  absl::Duration connect_timeout = absl::Seconds(10);
  absl::Duration timeout = absl::Minutes(5);

  // Asked now and then, on the calling thread, while a call is held up. If it returns true, the
  // call fails with EINTR. A change that had already been sent may still take effect.
  std::function<bool()> interrupted;

  // Bounds on memory, for all files together.
  uint64_t write_behind_bytes = uint64_t{128} << 20;
  uint64_t read_ahead_bytes = uint64_t{128} << 20;
  uint64_t metadata_cache_bytes = uint64_t{256} << 20;

  // Where this user's processes share the manifests of snapshots. By default, the value of
  // MILLRACE_MANIFEST_CACHE, or else /var/tmp/millrace-manifests-UID. It is used only if it belongs
  // to the user and is closed to all others.
  std::string manifest_cache_directory;
  uint64_t manifest_cache_bytes = uint64_t{4} << 30;
};

struct ClientAndPath;

struct ClusterPath {
  std::string configuration;  // For ClientOptions.
  std::string path;
  bool read_only = false;  // It was named through a read-only mount.
};

// A connection to a cluster, which acts as the user who runs the process. Thread-safe; copies share
// the connection.
//
// A child after fork may destroy what it has inherited, but must connect anew. It then starts
// millrace-relay, from MILLRACE_RELAY, the directory of this code, or PATH.
//
// A path is "/dir/file" or "millrace:///dir/file", and starts at the root of the cluster.
class Client {
 public:
  static absl::StatusOr<Client> Connect(const ClientOptions& options = {});

  // Connects to the cluster that holds `path`, and gives the path inside it. `path` is either
  // "millrace:///dir/file", or an ordinary path under a mount, which needs no configuration.
  static absl::StatusOr<ClientAndPath> ConnectByPath(std::string_view path,
                                                     const ClientOptions& options = {});

  // The first half of that, for programs that keep one client for each cluster.
  static absl::StatusOr<ClusterPath> Resolve(std::string_view path,
                                             const ClientOptions& options = {});

  // Commits buffered writes and ends the connection, as destroying its last user does. Nothing that
  // shares it may be used afterwards.
  absl::Status Disconnect() const;

  // `flags` are O_RDONLY, O_WRONLY or O_RDWR, with any of O_CREAT, O_EXCL, O_TRUNC, O_APPEND,
  // O_NOFOLLOW, O_SYNC and O_DSYNC. The umask, as it was when connecting, applies to `mode`.
  absl::StatusOr<File> Open(std::string_view path, int flags = O_RDONLY,
                            uint32_t mode = 0666) const;

  // Opens a new, empty file without a name. Close makes it durable and puts it at `path` in one
  // step, in place of any other unless `exclusive`. Until then, and if it is destroyed without
  // Close, the old file stays. It has the old one's permissions, or else `mode`.
  absl::StatusOr<File> OpenAtomic(std::string_view path, bool exclusive = false,
                                  uint32_t mode = 0666) const;

  // Fetches many ranges together, with few requests to each target. Gives one result for each
  // request, in order. A range that passes the end of its file comes back short.
  std::vector<absl::StatusOr<std::string>> ReadMany(std::span<const ReadRequest> requests) const;
  // The same, but large ones are not copied.
  std::vector<absl::StatusOr<Buffer>> ReadBuffers(std::span<const ReadRequest> requests) const;

  absl::StatusOr<FileInfo> Stat(std::string_view path) const;

  // Calls `visit` for each entry but "." and "..", in no particular order, until it returns false.
  // A directory of any size is listed in bounded memory.
  absl::Status List(std::string_view path,
                    const std::function<bool(const DirectoryEntry&)>& visit) const;
  absl::StatusOr<std::vector<DirectoryEntry>> List(std::string_view path) const;

  absl::Status MakeDirectory(std::string_view path, uint32_t mode = 0777) const;
  absl::Status RemoveDirectory(std::string_view path) const;
  absl::Status Unlink(std::string_view path) const;
  absl::Status Rename(std::string_view from, std::string_view to) const;
  absl::Status Truncate(std::string_view path, uint64_t size) const;

  absl::Status MakeSymlink(std::string_view target, std::string_view path) const;
  absl::StatusOr<std::string> ReadSymlink(std::string_view path) const;

  // Applies to data written from now on. What is already stored stays as it is.
  absl::Status SetLayout(std::string_view path, const Layout& layout) const;

  // Sets the layout of `path` and of everything under it, and has the targets convert what is
  // already stored. It returns once that has been ordered. After a failure, call it again.
  absl::Status ApplyLayout(std::string_view path, const Layout& layout,
                           const OnProgress& progress = nullptr) const;

  absl::StatusOr<Placement> Locate(std::string_view path) const;

  // The ids of the blobs that hold a file, a snapshot, or a tree and its snapshots. They ascend.
  absl::StatusOr<std::vector<uint64_t>> ListBlobs(std::string_view path,
                                                  const OnProgress& progress = nullptr) const;

  // --- Quotas ---
  // A change that would take a tree beyond a limit fails with EDQUOT.

  // Answers at once for any directory that the caller may read, with this client's buffered writes.
  absl::StatusOr<Quota> GetQuota(std::string_view directory) const;

  // For the administrator, root, and the owner of the directory above. It is durable on return.
  absl::StatusOr<Quota> SetQuota(std::string_view directory, const QuotaChange& change) const;

  // --- Snapshots and clones ---
  // A snapshot of `directory` can be read at `directory`/.snapshots/NAME with the methods above.
  // Each change below is atomic, durable on return, and copies no file's data.

  // Records the tree under `directory` as it is at one instant, with this client's buffered writes.
  // The caller must own the directory, and be allowed to read everything in it.
  absl::StatusOr<SnapshotInfo> CreateSnapshot(std::string_view directory, std::string_view name,
                                              std::string_view message = {},
                                              const OnProgress& progress = nullptr) const;

  // Oldest first.
  absl::StatusOr<std::vector<SnapshotInfo>> ListSnapshots(std::string_view directory) const;

  // `path` is DIR/.snapshots/NAME.
  absl::StatusOr<Snapshot> OpenSnapshot(std::string_view path) const;

  // Calls `visit` for each path that differs, a directory before its entries, until it returns
  // false. Contents are read only where nothing else tells whether they are the same.
  absl::Status DiffSnapshots(std::string_view directory, std::string_view from, std::string_view to,
                             const std::function<bool(const Difference&)>& visit) const;

  // Replaces all that `directory` holds by what the snapshot does. Its snapshots stay, but those
  // of directories under it would be lost, so it refuses while there are any.
  absl::Status RestoreSnapshot(std::string_view directory, std::string_view name,
                               const OnProgress& progress = nullptr) const;

  absl::Status DeleteSnapshot(std::string_view directory, std::string_view name) const;

  // Makes `to`, which must not exist, a writable copy of a file or a tree, live or in a snapshot.
  // It keeps modes, times, links, holes and extended attributes, and owners where it may.
  absl::Status Clone(std::string_view from, std::string_view to,
                     const OnProgress& progress = nullptr) const;

  struct State;

 private:
  friend class Dataset;
  explicit Client(std::shared_ptr<State> state);

  std::shared_ptr<State> state_;
};

struct ClientAndPath {
  Client client;
  std::string path;
};

}  // namespace millrace
