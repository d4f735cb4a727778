// The checks of quotas that do not follow from what a call does to usage.
#pragma once

#include "metad/calls/call.h"

namespace millrace::metad {

// For a file that gets a name in the account `to` without counting there. It will once its other
// names are removed, and that cannot be refused, so the room must be there now. Trees that hold the
// account `from` had the name already.
absl::Status CheckRoomForName(const Call& call, const Inode& file, InodeId to, InodeId from = {});

// A file without a name counts nowhere, but must not outgrow a limit on its home all by itself.
absl::Status CheckNamelessGrowth(const Call& call, const Inode& file);

// For each of bytes and files, the limit on the inode's tree, or one above, with the least room.
absl::Status FindTightestQuota(Call& call, InodeId inode, proto::Quota& quota);

}  // namespace millrace::metad
