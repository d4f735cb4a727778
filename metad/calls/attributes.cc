#include "common/acl.h"
#include "common/limits.h"
#include "metad/calls/call.h"
#include "metad/calls/privileges.h"
#include "metad/calls/write.h"
#include "metad/targets/layout.h"

namespace millrace::metad {
namespace {

absl::Status CheckSize(const proto::SetAttr& request, const proto::Attr& attr,
                       const proto::Credentials& who) {
  if (!S_ISREG(attr.mode())) return Error(S_ISDIR(attr.mode()) ? EISDIR : EINVAL);
  if (!(request.through_handle() ? MayUseContents(attr, who, W_OK) : MayAccess(attr, who, W_OK))) {
    return Error(EACCES);
  }
  return request.size() > kMaxFileSize ? Error(EFBIG) : absl::OkStatus();
}

absl::Status CheckOwnership(const proto::SetAttr& request, const proto::Attr& attr,
                            const proto::Credentials& who) {
  if (IsPrivileged(who)) return absl::OkStatus();
  if (request.has_uid() && request.uid() != attr.uid()) return Error(EPERM);
  if (request.has_gid() && request.gid() != attr.gid() && !IsInGroup(who, request.gid())) {
    return Error(EPERM);
  }
  if (who.uid() == attr.uid()) return absl::OkStatus();

  // Whoever may write can touch a file, which sets both times, or truncate it, which sets one.
  const bool touches = request.atime_now() && request.mtime_now();
  const bool sets_one_time = request.atime_now() || (request.mtime_now() && !request.has_size());
  if (request.has_uid() || request.has_gid() || request.has_mode() || request.has_layout() ||
      request.has_atime() || request.has_mtime() || (sets_one_time && !touches)) {
    return Error(EPERM);
  }
  return touches ? CheckAccess(attr, who, W_OK) : absl::OkStatus();
}

absl::Status SetSize(Call& call, Inode& file, uint64_t size) {
  if (size < file.attr().size()) {
    ExtentEditor editor(call.transaction, file);
    RETURN_IF_ERROR(editor.Punch(size, file.attr().size()));
    RETURN_IF_ERROR(FinishEdit(call, editor, file));
  }
  if (size != file.attr().size()) NextDataVersion(file);
  file.Change().set_size(size);
  return NoteWritten(call, file, call.now);
}

absl::Status SetOwner(Call& call, Inode& inode, const proto::SetAttr& request) {
  proto::Attr& attr = inode.Change();
  if (!S_ISDIR(attr.mode()) && !call.who.checked()) {
    attr.set_mode(WithoutSetId(attr, call.who));
    RETURN_IF_ERROR(DropCapabilities(call, inode));
  }
  if (request.has_uid()) attr.set_uid(request.uid());
  if (request.has_gid()) attr.set_gid(request.gid());
  return absl::OkStatus();
}

absl::Status SetMode(const Call& call, proto::Attr& attr, uint32_t mode) {
  if (!MayKeepSetGid(attr.gid(), call.who)) mode &= ~S_ISGID;
  attr.set_mode((attr.mode() & S_IFMT) | (mode & ALLPERMS));
  if (attr.access_acl().empty()) return absl::OkStatus();
  absl::StatusOr<Acl> acl = Acl::Parse(attr.access_acl());
  if (!acl.ok()) return Damaged(Key(Table::kInodes, attr.inode()));
  acl->SetMode(mode);
  attr.set_access_acl(acl->ToBytes());
  return absl::OkStatus();
}

absl::Status SetLayout(const Call& call, proto::Attr& attr, const proto::Layout& layout) {
  if (!S_ISREG(attr.mode()) && !S_ISDIR(attr.mode())) {
    return Error(EINVAL, "only files and directories have a layout");
  }
  RETURN_IF_ERROR(CheckLayout(layout));
  RETURN_IF_ERROR(CheckEnoughTargets(layout, call.tables.targets.active_count(), EINVAL));
  *attr.mutable_layout() = layout;
  attr.mutable_layout()->DiscardUnknownFields();
  return absl::OkStatus();
}

}  // namespace

absl::Status Perform(Call& call, const proto::GetAttr& request) {
  ASSIGN_OR_RETURN(call.subject, call.transaction.Read(InodeId(request.inode())));
  const proto::Attr& attr = call.subject->attr();
  if (request.opening() && attr.nlink() == 0) {
    call.tables.open_files.Stamp(call.subject->id(), /*holds_space=*/attr.extent_count() > 0);
  }
  return absl::OkStatus();
}

absl::Status Perform(Call& call, const proto::SetAttr& request) {
  ASSIGN_OR_RETURN(Inode* const inode, call.transaction.Read(InodeId(request.inode())));
  if (request.has_mode() && S_ISLNK(inode->attr().mode())) return Error(EOPNOTSUPP);
  if (request.has_size()) RETURN_IF_ERROR(CheckSize(request, inode->attr(), call.who));
  RETURN_IF_ERROR(CheckOwnership(request, inode->attr(), call.who));

  proto::Attr& attr = inode->Change();
  attr.set_ctime(call.now);
  if (request.has_layout()) RETURN_IF_ERROR(SetLayout(call, attr, request.layout()));
  if (request.has_size()) RETURN_IF_ERROR(SetSize(call, *inode, request.size()));
  if (request.has_uid() || request.has_gid()) RETURN_IF_ERROR(SetOwner(call, *inode, request));
  if (request.has_mode()) RETURN_IF_ERROR(SetMode(call, attr, request.mode()));
  if (request.has_atime()) attr.set_atime(request.atime());
  if (request.has_mtime()) attr.set_mtime(request.mtime());
  if (request.atime_now()) attr.set_atime(call.now);
  if (request.mtime_now()) attr.set_mtime(call.now);
  call.subject = inode;
  return absl::OkStatus();
}

}  // namespace millrace::metad
