#include "metad/calls/call.h"
#include "metad/calls/privileges.h"

namespace millrace::metad {

absl::Status Perform(Call& call, const proto::Lock& request) {
  ASSIGN_OR_RETURN(const Inode* const file, call.transaction.Read(InodeId(request.inode())));
  if (request.lock().type() != proto::FileLock::UNLOCK &&
      !MayUseContents(file->attr(), call.who, R_OK) && !MayAccess(file->attr(), call.who, W_OK)) {
    return Error(EACCES);
  }
  RETURN_IF_ERROR(call.tables.locks.Apply(call.transaction, call.client, request, call.response));
  if (!call.response.has_conflict()) call.subject = file;
  return absl::OkStatus();
}

}  // namespace millrace::metad
