#include "fuse/mount.h"

#include <fcntl.h>
#include <poll.h>
#include <spdlog/spdlog.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>
#include <sys/stat.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "client/path_walk.h"
#include "common/error.h"
#include "common/limits.h"
#include "common/text.h"
#include "common/unique_fd.h"
#include "fuse/metrics.h"
#include "fuse/request.h"
#include "fuse/settings.h"

namespace millrace::fuse {
namespace {

constexpr uint32_t kMinorVersionWithEpoch = 44;
// Each call that waits, for a lock or for a daemon, has a thread.
constexpr unsigned kMaxThreads = 4096;
constexpr unsigned kMaxIdleThreads = 64;
constexpr uint32_t kMaxBackgroundRequests = 128;
constexpr int kPageCheckMillis = 1000;
constexpr int kWakeMillis = 10;

// While it is set, libfuse's messages go here instead of the log.
thread_local std::string* captured_messages = nullptr;

void OnLibfuseMessage(fuse_log_level /*level*/, const char* format, va_list arguments) {
  std::array<char, 512> line{};
  std::vsnprintf(line.data(), line.size(), format, arguments);
  if (captured_messages != nullptr) {
    *captured_messages += line.data();
  } else {
    spdlog::warn("libfuse: {}", Quote(absl::StripTrailingAsciiWhitespace(line.data())));
  }
}

void Negotiate(void* userdata, fuse_conn_info* connection) {
  Mounted& mount = *static_cast<Mounted*>(userdata);
  for (const uint64_t feature : {FUSE_CAP_POSIX_ACL, FUSE_CAP_DONT_MASK, FUSE_CAP_PARALLEL_DIROPS,
                                 FUSE_CAP_HANDLE_KILLPRIV_V2, FUSE_CAP_CACHE_SYMLINKS,
                                 FUSE_CAP_AUTO_INVAL_DATA, FUSE_CAP_DIRECT_IO_ALLOW_MMAP}) {
    fuse_set_feature_flag(connection, feature);
  }
  mount.direct_writes_drop_pages = (connection->capable_ext & FUSE_CAP_DIRECT_IO_ALLOW_MMAP) != 0;
  fuse_unset_feature_flag(connection, FUSE_CAP_ATOMIC_O_TRUNC);
  // It would lose other mounts' appends, and the bytes next to ours in a page.
  fuse_unset_feature_flag(connection, FUSE_CAP_WRITEBACK_CACHE);
  const bool epoch = mount.use_epoch && connection->proto_minor >= kMinorVersionWithEpoch;
  if (epoch) mount.kernel.UseEpoch();
  connection->max_write = kMiB;
  connection->max_background = connection->congestion_threshold = kMaxBackgroundRequests;
  spdlog::info("FUSE {}.{}: the kernel keeps names {}", connection->proto_major,
               connection->proto_minor, epoch ? "until the next epoch" : "briefly");
}

using SessionPtr = std::unique_ptr<fuse_session, decltype(&fuse_session_destroy)>;

absl::StatusOr<SessionPtr> MountSession(const Settings& settings, const std::string& mountpoint,
                                        Mounted& mount) {
  fuse_lowlevel_ops operations{.init = Negotiate};
  AddNameOperations(operations);
  AddAttributeOperations(operations);
  AddFileOperations(operations);
  AddDirectoryOperations(operations);
  AddLockOperations(operations);
  if (mount.cache != nullptr) AddCacheOperations(operations);

  std::string messages;
  captured_messages = &messages;
  fuse_set_log_func(OnLibfuseMessage);
  fuse_args arguments{};
  const absl::Cleanup clean_up = [&] {
    captured_messages = nullptr;
    fuse_opt_free_args(&arguments);
  };
  fuse_opt_add_arg(&arguments, "millrace");
  fuse_opt_add_arg(&arguments, "-ofsname=millrace");
  for (const std::string& word : settings.fuse_options) {
    fuse_opt_add_arg(&arguments, ("-o" + word).c_str());
  }
  SessionPtr session(fuse_session_new(&arguments, &operations, sizeof operations, &mount),
                     fuse_session_destroy);
  if (session == nullptr) {
    return Error(EINVAL,
                 absl::StrCat("wrong mount option: ", absl::StripAsciiWhitespace(messages)));
  }
  if (fuse_session_mount(session.get(), mountpoint.c_str()) != 0) {
    return Error(EIO, absl::StrCat("cannot mount on ", Quote(mountpoint), ": ",
                                   messages.empty() ? "fusermount3 refused"
                                                    : absl::StripAsciiWhitespace(messages)));
  }
  return session;
}

absl::StatusOr<InodeId> FindRoot(client::FileSystem& files, const std::string& subdir) {
  client::Context context{.patience = Patience(files.data_path().timeout)};
  context.who.set_checked(true);  // The kernel will check each use of it.
  const std::string path =
      subdir.starts_with('/') || subdir.starts_with(client::kScheme) ? subdir : "/" + subdir;
  const absl::StatusOr<client::NodePtr> root = client::Find(files, context, path + "/");
  if (!root.ok()) return WithContext(root.status(), "cannot mount the directory " + Quote(subdir));
  return (*root)->id();
}

// The directory itself, or the one among whose snapshots it lies.
absl::StatusOr<InodeId> LiveDirectoryOf(client::FileSystem& files, InodeId directory) {
  if (client::IsLive(directory)) return directory;
  if (client::IsSnapshotList(directory)) return client::DirectoryOf(directory);
  client::Context context{.patience = Patience(files.data_path().timeout)};
  context.who.set_checked(true);
  ASSIGN_OR_RETURN(const auto tree, files.snapshots().Open(context, directory));
  return InodeId(tree->record().directory());
}

// Root can raise the kernel's read-ahead from 128 KiB to the size of a request; the client's own
// makes up for most of it otherwise. This process must never wait for its own mount: if it died
// meanwhile, nothing could end it.
void RaiseReadAhead(const std::string& mountpoint) {
  struct statx root{};
  if (statx(AT_FDCWD, mountpoint.c_str(), AT_STATX_DONT_SYNC, 0, &root) != 0) return;
  std::ofstream(absl::StrCat("/sys/class/bdi/", root.stx_dev_major, ":", root.stx_dev_minor,
                             "/read_ahead_kb"))
      << kMiB / kKiB;
}

// Answers the kernel's first request, which agrees on the features.
absl::Status Initialize(fuse_session* session) {
  fuse_buf buffer{};
  const int size = fuse_session_receive_buf(session, &buffer);
  if (size > 0) fuse_session_process_buf(session, &buffer);
  std::free(buffer.mem);
  if (size > 0 && fuse_session_exited(session) == 0) return absl::OkStatus();
  return WithContext(Error(size < 0 ? -size : EPROTO), "the kernel did not start the mount");
}

// A mapping reads without asking, so other clients' writes must be looked for.
void CheckPages(Mounted& mount) {
  for (const InodeId inode : mount.kernel.TakeUncheckedFiles()) {
    // This may flush appends. Running out of patience would lose them, but an interruption does
    // not.
    client::Context context{
        .patience = Patience(
            absl::InfiniteDuration(), [] { return true; }, absl::Milliseconds(kPageCheckMillis))};
    context.who.set_checked(true);
    const absl::StatusOr<client::NodePtr> node = mount.files->GetAttr(context, inode);
    if (mount.stopping || Patience::RanOut(node.status())) return;
    if (node.ok()) mount.kernel.Revalidate((*node)->attr);
  }
}

// True on a stop signal, and false once `ended` is readable.
bool WatchUntilStopped(Mounted& mount, int ended) {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGINT);
  const UniqueFd signal(signalfd(-1, &signals, SFD_CLOEXEC));
  std::array<pollfd, 2> events = {
      {{.fd = ended, .events = POLLIN}, {.fd = signal.get(), .events = POLLIN}}};
  while (poll(events.data(), events.size(), kPageCheckMillis) <= 0) CheckPages(mount);
  return events[0].revents == 0;
}

absl::Status Serve(fuse_session* session, Mounted& mount, const std::string& mountpoint,
                   bool never_unmount, const std::function<void()>& ready) {
  const UniqueFd ended(eventfd(0, EFD_CLOEXEC));
  if (const absl::Status started = ended ? Initialize(session) : SystemError("eventfd");
      !started.ok()) {
    mount.kernel.Detach();
    fuse_session_unmount(session);
    return started;
  }
  RaiseReadAhead(mountpoint);
  ready();
  std::thread watcher([&, loop = pthread_self()] {
    if (!WatchUntilStopped(mount, ended.get())) return;
    spdlog::info("{} on a signal", never_unmount ? "ending" : "unmounting");
    mount.stopping = true;
    fuse_session_exit(session);
    // The loop sleeps until a signal handler has run on its thread.
    struct sigaction wake{};
    wake.sa_handler = [](int) {};
    sigaction(SIGUSR1, &wake, nullptr);
    for (pollfd end{.fd = ended.get(), .events = POLLIN}; poll(&end, 1, kWakeMillis) <= 0;) {
      pthread_kill(loop, SIGUSR1);
    }
  });
  const std::unique_ptr<fuse_loop_config, decltype(&fuse_loop_cfg_destroy)> config(
      fuse_loop_cfg_create(), fuse_loop_cfg_destroy);
  fuse_loop_cfg_set_max_threads(config.get(), kMaxThreads);
  fuse_loop_cfg_set_idle_threads(config.get(), kMaxIdleThreads);
  const int result = fuse_session_loop_mt(session, config.get());

  mount.stopping = true;
  eventfd_write(ended.get(), 1);
  mount.kernel.Detach();
  if (!never_unmount) fuse_session_unmount(session);
  watcher.join();
  return result < 0 ? WithContext(Error(-result), "the connection to the kernel failed")
                    : absl::OkStatus();
}

bool IsOnPath(std::string_view program) {
  const char* path = std::getenv("PATH");
  return std::ranges::any_of(
      std::vector<std::string_view>(absl::StrSplit(path != nullptr ? path : "", ':')),
      [&](std::string_view directory) {
        return access(absl::StrCat(directory, "/", program).c_str(), X_OK) == 0;
      });
}

// Null if none is wanted.
absl::StatusOr<std::shared_ptr<cache::Store>> OpenCache(const MountOptions& options,
                                                        const std::filesystem::path& mountpoint,
                                                        const std::string& cluster) {
  if (options.cache_directory.empty()) return nullptr;
  std::error_code error;
  std::filesystem::path directory = std::filesystem::absolute(options.cache_directory, error);
  if (auto real = std::filesystem::weakly_canonical(directory, error); !error) directory = real;
  if (!directory.has_filename()) directory = directory.parent_path();
  if ((directory / "").native().starts_with((mountpoint / "").native())) {
    return Error(EINVAL, "the cache cannot lie under the mountpoint: put it on a local drive");
  }
  ASSIGN_OR_RETURN(
      std::shared_ptr<cache::Store> store,
      cache::Store::Open(
          {.directory = directory, .capacity = options.cache_bytes, .cluster = cluster}));
  spdlog::info("the cache in {} holds {} of {}", Quote(directory.native()),
               FormatSize(store->stats().used_bytes), FormatSize(options.cache_bytes));
  return store;
}

}  // namespace

absl::Status ServeMount(const MountOptions& options, const std::function<void()>& ready) {
  ASSIGN_OR_RETURN(Settings settings, Settings::From(options));
  ASSIGN_OR_RETURN(const ClusterConfig config, ClusterConfig::Load(settings.client.cluster));
  RETURN_IF_ERROR(CheckCanMount());
  std::error_code error;
  const std::string mountpoint = std::filesystem::canonical(options.mountpoint, error);
  if (error || !std::filesystem::is_directory(mountpoint, error)) {
    return WithContext(Error(error ? error.value() : ENOTDIR),
                       "cannot mount on " + Quote(options.mountpoint));
  }

  ASSIGN_OR_RETURN(const auto store, OpenCache(options, mountpoint, config.id));
  client::FileSystem::Transports transports{};
  if (store != nullptr) transports.cache = std::make_shared<cache::LocalCache>(store);

  ASSIGN_OR_RETURN(monitoring::Endpoint* const endpoint,
                   monitoring::Endpoint::Listen(options.metrics, "mount"));
  Mounted mount;
  mount.use_epoch = settings.use_epoch;
  ASSIGN_OR_RETURN(
      mount.files,
      client::FileSystem::Connect(
          config, settings.client,
          {.on_dropped = std::bind_front(&KernelCache::OnDropped, &mount.kernel),
           .copies_lapse = std::bind_front(&KernelCache::NamesLapse, &mount.kernel),
           .on_written = std::bind_front(&KernelCache::OnWritten, &mount.kernel),
           .report_jobs = std::bind_front(&client::Callers::Report, mount.callers.get()),
           .metrics = endpoint->address()},
          std::move(transports)));
  if (const client::DataPath& path = mount.files->data_path(); store != nullptr) {
    mount.cache =
        std::make_unique<cache::Service>(store, config.id, path.targets, path.metadata.session());
  }
  if (mount.files->is_read_only()) settings.fuse_options.emplace_back("ro");
  if (!options.read_only) {
    proto::Credentials anybody;
    anybody.set_checked(true);  // Moving a file's bytes shows them to nobody.
    mount.files->RewritePacksAs(anybody);
  }
  ASSIGN_OR_RETURN(const InodeId root, FindRoot(*mount.files, options.subdir));
  ASSIGN_OR_RETURN(const InodeId live_root, LiveDirectoryOf(*mount.files, root));
  const bool read_only = live_root != root || std::ranges::count(settings.fuse_options, "ro") > 0;
  mount.handout = Handout(config, live_root, read_only);
  ASSIGN_OR_RETURN(const SessionPtr session, MountSession(settings, mountpoint, mount));
  mount.ids.SetRoot(root);
  mount.kernel.Attach(session.get(), mount.files->cache(), mount.files->snapshots());
  MountMetrics metrics(mount, store.get());
  const auto attachment = endpoint->Attach(metrics);
  return Serve(session.get(), mount, mountpoint, options.never_unmount, ready);
}

absl::Status CheckCanMount() {
  if (!UniqueFd(open("/dev/fuse", O_RDWR | O_CLOEXEC))) {
    const absl::Status cause = SystemError("cannot open /dev/fuse");
    return Error(ErrnoOf(cause),
                 absl::StrCat(cause.message(),
                              ErrnoOf(cause) == EACCES
                                  ? " (on this machine only root may use FUSE)"
                                  : " (load the fuse module, or give the container the device)"));
  }
  if (geteuid() != 0 && !IsOnPath("fusermount3")) {
    return Error(ENOENT, "mounting without root needs fusermount3: install the fuse3 package");
  }
  return absl::OkStatus();
}

}  // namespace millrace::fuse
