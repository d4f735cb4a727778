#include "client/file_system.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "absl/memory/memory.h"
#include "client/files/live_handle.h"
#include "client/jobs/job_name.h"
#include "common/acl.h"
#include "common/error.h"
#include "common/permission.h"
#include "common/trust/token.h"

namespace millrace::client {
namespace {

int PermissionsFor(int flags) {
  const int mode = flags & O_ACCMODE;
  return (mode != O_WRONLY ? R_OK : 0) | (mode != O_RDONLY ? W_OK : 0);
}

absl::StatusOr<std::string> ValueOf(absl::StatusOr<Answer> answer) {
  RETURN_IF_ERROR(answer.status());
  return std::move(*answer->response.mutable_value());
}

}  // namespace

absl::StatusOr<std::unique_ptr<FileSystem>> FileSystem::Connect(const ClusterConfig& config,
                                                                const ClientOptions& options,
                                                                Observers observers,
                                                                Transports transports) {
  auto files = absl::WrapUnique(
      new FileSystem(config, options, std::move(observers), std::move(transports)));
  const absl::Status connected = files->session_.Connect(options.connect_timeout);
  const std::string metad = "metad at " + config.DescribeMetads();
  if (ErrnoOf(connected) == EHOSTUNREACH) {
    return WithContext(connected, "cannot reach " + metad + " (is the cluster up?)");
  }
  RETURN_IF_ERROR(WithContext(connected, metad + " refuses this client"));
  return files;
}

FileSystem::FileSystem(ClusterConfig config, const ClientOptions& options, Observers observers,
                       Transports transports)
    : config_(std::move(config)),
      read_only_(ReadToken(config_.token).value_or(Bearer()).read_only),
      shares_memory_(transports.share_memory),
      interrupted_(options.interrupted),
      cache_(Clock::Real(), options.metadata_cache_bytes),
      write_behind_(options.write_behind_bytes),
      read_ahead_(options.read_ahead_bytes),
      targets_(TargetsOptions(std::move(transports.open_caller))),
      node_cache_(std::move(transports.cache)),
      session_(SessionOptions(std::move(transports.open_stream), observers), cache_),
      metadata_(session_, cache_),
      allocations_(session_, targets_),
      path_{.metadata = metadata_,
            .targets = targets_,
            .allocations = allocations_,
            .write_behind = write_behind_,
            .read_ahead = read_ahead_,
            .job = job_,
            .timeout = options.timeout,
            .cache = node_cache_.get()},
      catalog_(path_, cache_, {options.manifest_cache_directory, options.manifest_cache_bytes}),
      snapshot_inodes_(path_, catalog_),
      compactor_(path_),
      open_files_(path_, compactor_, lock_waiters_, std::move(observers.on_written)) {}

// The parts call each other from their threads, so they stop in this order before any is destroyed.
void FileSystem::Close() {
  std::call_once(closed_, [this] {
    repacker_.Stop();
    open_files_.Stop();
    compactor_.Stop();
    targets_.Close();
    session_.Close();
  });
}

blob::Targets::Options FileSystem::TargetsOptions(blob::Targets::OpenCaller open_caller) {
  blob::Targets::Options options{.cluster = config_.id};
  if (open_caller) options.open_caller = std::move(open_caller);
  options.report_bad_chunk = [this](BlobId blob, uint32_t chunk, TargetId target,
                                    const Grant& grant) {
    proto::Request request;
    request.mutable_report_bad_chunk()->set_blob(blob.value());
    request.mutable_report_bad_chunk()->set_chunk(chunk);
    request.mutable_report_bad_chunk()->set_target(target.value());
    if (grant) grant.ToProto(request.mutable_report_bad_chunk()->mutable_grant());
    session_.Tell(std::move(request));
  };
  return options;
}

Session::Options FileSystem::SessionOptions(StreamOpener open_stream, Observers& observers) {
  auto report_jobs = std::move(observers.report_jobs);
  if (!report_jobs) {
    report_jobs = [this, name = OwnJobName()](proto::Activity& activity) {
      AddJob(name, job_.Take(), activity);
    };
  }
  return {
      .cluster = config_.id,
      .metads = config_.metads,
      .token = config_.TokenToShow(),
      .metrics = observers.metrics,
      .open_stream = open_stream ? std::move(open_stream) : SocketStreams(config_.certificate),
      .list_open_files = [this](bool anyway) { return open_files_.List(anyway); },
      .on_target = [this](const proto::TargetInfo& target) { targets_.Update(target); },
      .on_pass = [this](const proto::Pass& pass) { targets_.SetPass(pass); },
      .on_unlocked = [this](InodeId inode) { lock_waiters_.Wake(inode); },
      .on_renewal = [this] { allocations_.Prune(); },
      .on_sparse_packs = [this] { repacker_.Wake(); },
      .report_activity =
          [this, report_jobs](proto::Activity& activity) {
            report_jobs(activity);
            targets_.Report(activity);
          },
      .on_dropped = std::move(observers.on_dropped),
      .copies_lapse = std::move(observers.copies_lapse),
  };
}

Inodes& FileSystem::Of(InodeId inode, std::string_view name) {
  if (IsLive(inode) && name != kSnapshotsName) return metadata_;
  return snapshot_inodes_;
}

// --- Names -------------------------------------------------------------------------------------

absl::StatusOr<NodePtr> FileSystem::Lookup(Context& context, InodeId directory,
                                           std::string_view name) {
  ASSIGN_OR_RETURN(NodePtr node, Of(directory, name).Lookup(context, directory, name));
  return node == nullptr ? node : WithWrites(context, std::move(node));
}

Pages FileSystem::List(InodeId directory) {
  if (IsLive(directory)) return {session_, directory};
  return {session_, directory, std::bind_front(&SnapshotInodes::List, &snapshot_inodes_)};
}

absl::StatusOr<NodePtr> FileSystem::Create(Context& context, proto::Create call) {
  const InodeId directory(call.directory());
  proto::Request request = context.NewRequest();
  *request.mutable_create() = std::move(call);
  return Of(directory).AskForNode(context, std::move(request));
}

absl::StatusOr<NodePtr> FileSystem::Link(Context& context, InodeId inode, InodeId directory,
                                         std::string_view name, bool replace) {
  if (!IsLive(inode) && IsLive(directory)) return Error(EXDEV);
  RETURN_IF_ERROR(Flush(context, inode));
  proto::Request request = context.NewRequest();
  request.mutable_link()->set_inode(inode.value());
  request.mutable_link()->set_directory(directory.value());
  request.mutable_link()->set_name(name);
  request.mutable_link()->set_replace(replace);
  ASSIGN_OR_RETURN(NodePtr node, Of(directory).AskForNode(context, std::move(request)));
  return WithWrites(context, std::move(node));
}

absl::Status FileSystem::Remove(Context& context, InodeId directory, std::string_view name,
                                bool is_directory) {
  proto::Request request = context.NewRequest();
  request.mutable_remove()->set_directory(directory.value());
  request.mutable_remove()->set_name(name);
  request.mutable_remove()->set_is_directory(is_directory);
  return Of(directory, name).Ask(context, std::move(request)).status();
}

absl::StatusOr<Answer> FileSystem::Rename(Context& context, proto::Rename call) {
  if (!IsLive(InodeId(call.from_directory())) || !IsLive(InodeId(call.to_directory())) ||
      call.from_name() == kSnapshotsName) {
    return SnapshotsAreReadOnly();
  }
  // A file must not appear under its new name without what was written to it.
  const auto flush = [&](uint64_t directory, std::string_view name) -> absl::Status {
    if (!open_files_.HasWriters()) return absl::OkStatus();
    ASSIGN_OR_RETURN(const NodePtr node, metadata_.Lookup(context, InodeId(directory), name));
    const std::shared_ptr<OpenFile> file = node == nullptr ? nullptr : open_files_.Find(node->id());
    if (file == nullptr) return absl::OkStatus();
    RETURN_IF_ERROR(file->writes().Flush(context.patience));
    return file->writes().UnreportedFailure();
  };
  RETURN_IF_ERROR(flush(call.from_directory(), call.from_name()));
  if (call.mode() == proto::Rename::EXCHANGE) {
    RETURN_IF_ERROR(flush(call.to_directory(), call.to_name()));
  }
  proto::Request request = context.NewRequest();
  *request.mutable_rename() = std::move(call);
  return metadata_.Ask(context, std::move(request));
}

absl::StatusOr<std::string> FileSystem::PathOf(Context& context, InodeId directory) {
  proto::Request request = context.NewRequest();
  request.mutable_path_of()->set_directory(directory.value());
  return ValueOf(Of(directory).Ask(context, std::move(request)));
}

// --- Attributes --------------------------------------------------------------------------------

absl::StatusOr<NodePtr> FileSystem::GetAttr(Context& context, InodeId inode) {
  ASSIGN_OR_RETURN(NodePtr node, Of(inode).Get(context, inode));
  return WithWrites(context, std::move(node));
}

absl::StatusOr<NodePtr> FileSystem::WithWrites(Context& context, NodePtr node) {
  const std::shared_ptr<OpenFile> file = open_files_.Find(node->id());
  if (file == nullptr) return node;
  // Only metad knows where appends will land.
  if (file->writes().HasAppends()) RETURN_IF_ERROR(file->writes().Flush(context.patience));
  return file->writes().Overlay(std::move(node));
}

absl::StatusOr<NodePtr> FileSystem::SetAttr(Context& context, proto::SetAttr call) {
  const InodeId inode(call.inode());
  const bool resizes = call.has_size();
  proto::Request request = context.NewRequest();
  *request.mutable_set_attr() = std::move(call);
  if (resizes) {
    ASSIGN_OR_RETURN(Answer answer, ChangeContents(context, inode, std::move(request)));
    return std::move(answer.node);
  }
  RETURN_IF_ERROR(Flush(context, inode));
  ASSIGN_OR_RETURN(NodePtr node, Of(inode).AskForNode(context, std::move(request)));
  return WithWrites(context, std::move(node));
}

absl::StatusOr<std::string> FileSystem::GetXattr(Context& context, InodeId inode,
                                                 std::string_view name) {
  ASSIGN_OR_RETURN(const NodePtr node, Of(inode).Get(context, inode));
  if (name == kAccessAclName || name == kDefaultAclName) {
    const std::string& acl =
        name == kAccessAclName ? node->attr.access_acl() : node->attr.default_acl();
    if (acl.empty()) return Error(ENODATA);
    return acl;
  }
  if (node->attr.xattr_count() == 0) return Error(ENODATA);
  proto::Request request = context.NewRequest();
  request.mutable_get_xattr()->set_inode(inode.value());
  request.mutable_get_xattr()->set_name(name);
  return ValueOf(Of(inode).Ask(context, std::move(request)));
}

absl::StatusOr<std::string> FileSystem::ListXattrs(Context& context, InodeId inode) {
  ASSIGN_OR_RETURN(const NodePtr node, Of(inode).Get(context, inode));
  const proto::Attr& attr = node->attr;
  if (attr.xattr_count() == 0 && attr.access_acl().empty() && attr.default_acl().empty()) return "";
  proto::Request request = context.NewRequest();
  request.mutable_list_xattrs()->set_inode(inode.value());
  return ValueOf(Of(inode).Ask(context, std::move(request)));
}

absl::Status FileSystem::SetXattr(Context& context, proto::SetXattr call) {
  const InodeId inode(call.inode());
  RETURN_IF_ERROR(Flush(context, inode));  // A write would remove capabilities.
  proto::Request request = context.NewRequest();
  *request.mutable_set_xattr() = std::move(call);
  return Of(inode).Ask(context, std::move(request)).status();
}

// --- Contents ----------------------------------------------------------------------------------

absl::StatusOr<std::unique_ptr<Handle>> FileSystem::Open(Context& context, InodeId inode,
                                                         int flags) {
  if (read_only_ && (flags & O_ACCMODE) != O_RDONLY) return TokenIsReadOnly();
  if (!IsLive(inode)) return snapshot_inodes_.Open(context, open_files_, inode, flags);
  // It is listed as open before it is looked at, so that it cannot be freed in between.
  ASSIGN_OR_RETURN(std::shared_ptr<OpenFile> file, open_files_.Hold(inode));
  ASSIGN_OR_RETURN(NodePtr node, metadata_.Get(context, inode, /*opening=*/true));
  if (!MayAccess(node->attr, context.who, PermissionsFor(flags))) return Error(EACCES);
  file->writes().Overlay(std::move(node));
  return NewHandle(context, std::move(file), flags);
}

absl::StatusOr<std::unique_ptr<Handle>> FileSystem::OpenCreated(const Context& context,
                                                                NodePtr node, int flags) {
  ASSIGN_OR_RETURN(std::shared_ptr<OpenFile> file, open_files_.Hold(node->id()));
  file->writes().Overlay(std::move(node));
  return NewHandle(context, std::move(file), flags);
}

std::unique_ptr<Handle> FileSystem::NewHandle(const Context& context,
                                              std::shared_ptr<OpenFile> file, int flags) {
  return std::make_unique<LiveHandle>(
      std::move(file), flags,
      Context{.who = context.who, .patience = Patience(path_.timeout, interrupted_)});
}

absl::Status FileSystem::Fallocate(Context& context, proto::Fallocate call) {
  const InodeId inode(call.inode());
  proto::Request request = context.NewRequest();
  *request.mutable_fallocate() = std::move(call);
  return ChangeContents(context, inode, std::move(request)).status();
}

absl::StatusOr<uint64_t> FileSystem::CopyRange(Context& context, proto::CopyRange call) {
  if (!IsLive(InodeId(call.from_inode()))) return Error(EXDEV);  // The kernel copies it instead.
  RETURN_IF_ERROR(Flush(context, InodeId(call.from_inode())));
  if (call.from_inode() == call.to_inode()) {  // The copy may move the end of its own source.
    ASSIGN_OR_RETURN(const NodePtr source, GetAttr(context, InodeId(call.from_inode())));
    const uint64_t size = source->attr.size();
    call.set_length(std::min(call.length(), size - std::min(size, call.from_offset())));
  }
  uint64_t copied = 0;
  while (call.length() != 0) {
    proto::Request request = context.NewRequest();
    *request.mutable_copy_range() = call;
    const absl::StatusOr<Answer> answer =
        ChangeContents(context, InodeId(call.to_inode()), std::move(request));
    if (!answer.ok() && copied == 0) return answer.status();
    const uint64_t count = answer.ok() ? std::min(answer->response.count(), call.length()) : 0;
    if (count == 0) break;
    copied += count;
    call.set_from_offset(call.from_offset() + count);
    call.set_to_offset(call.to_offset() + count);
    call.set_length(call.length() - count);
    context.patience.NoteProgress();
  }
  return copied;
}

absl::StatusOr<Answer> FileSystem::ChangeContents(Context& context, InodeId inode,
                                                  proto::Request request) {
  RETURN_IF_ERROR(Flush(context, inode));
  ASSIGN_OR_RETURN(const NodePtr before, Of(inode).Get(context, inode));
  ASSIGN_OR_RETURN(Answer answer, Of(inode).Ask(context, std::move(request)));
  if (answer.node == nullptr) answer.node = before;  // Nothing needed doing.
  compactor_.NoteChange(context.who, before->attr, answer.node->attr, answer.response.count());
  ASSIGN_OR_RETURN(answer.node, WithWrites(context, answer.node));
  return answer;
}

absl::Status FileSystem::Flush(Context& context, InodeId inode) {
  const std::shared_ptr<OpenFile> file = open_files_.Find(inode);
  return file == nullptr ? absl::OkStatus() : file->writes().Flush(context.patience);
}

// --- The cluster -------------------------------------------------------------------------------

absl::Status FileSystem::Sync(Context& context) {
  proto::Request request = context.NewRequest();
  request.mutable_sync();
  return metadata_.Ask(context, std::move(request)).status();
}

absl::StatusOr<std::pair<proto::Space, proto::Quota>> FileSystem::GetSpace(Context& context,
                                                                           InodeId inode) {
  proto::Request request = context.NewRequest();
  request.mutable_get_space()->set_directory(IsLive(inode) ? inode.value() : 0);
  ASSIGN_OR_RETURN(const Answer answer, metadata_.Ask(context, std::move(request)));
  return std::pair(answer.response.space(), answer.response.quota());
}

}  // namespace millrace::client
