#include "metad/calls/write.h"

#include "metad/calls/privileges.h"
#include "metad/calls/quotas.h"
#include "metad/files/xattrs.h"

namespace millrace::metad {

constexpr std::string_view kCapabilityXattr = "security.capability";

absl::Status FinishEdit(Call& call, ExtentEditor& editor, const Inode& file,
                        std::span<const proto::NewBlob* const> fresh) {
  ASSIGN_OR_RETURN(const BlobUseChanges changes, editor.Finish());
  RETURN_IF_ERROR(CheckNamelessGrowth(call, file));
  return call.tables.blobs.ChangeUse(call.transaction, file.id(), changes, call.client, fresh);
}

absl::Status NoteWritten(Call& call, Inode& file, int64_t mtime) {
  proto::Attr& attr = file.Change();
  attr.set_mtime(mtime);
  attr.set_ctime(std::max(call.now, mtime));
  // A mount's kernel may not have known of the bits when it let the write through.
  if (call.who.uid() != 0) attr.set_mode(WithoutSetId(attr, call.who));
  return DropCapabilities(call, file);
}

absl::Status DropCapabilities(Call& call, Inode& file) {
  // A call that truncates and changes the owner comes here twice.
  if (file.attr().xattr_count() < file.before().attr().xattr_count()) {
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const auto value,
                   FindXattr(call.transaction.view(), file.record(), kCapabilityXattr));
  return ReplaceXattr(call.transaction, file, kCapabilityXattr, value, std::nullopt);
}

absl::StatusOr<bool> MayCompact(const View& view, const proto::InodeRecord& file,
                                const proto::Credentials& who) {
  if (IsPrivileged(who)) return true;
  ASSIGN_OR_RETURN(const auto capabilities, FindXattr(view, file, kCapabilityXattr));
  return !capabilities && WithoutSetId(file.attr(), who) == file.attr().mode();
}

uint64_t NextDataVersion(Inode& file) {
  file.Change().set_data_version(file.before().attr().data_version() + 1);
  return file.attr().data_version();
}

}  // namespace millrace::metad
