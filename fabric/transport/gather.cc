#include "fabric/transport/gather.h"

namespace millrace::fabric {

Batch Gather(std::span<const Exchange::Transfer>& transfers, GatherLimits limits) {
  Batch batch;
  for (; !transfers.empty(); transfers = transfers.subspan(1)) {
    const auto& [local, remote_offset] = transfers.front();
    const bool joins_local = !batch.local.empty() && batch.local.back().buffer == local.buffer &&
                             batch.local.back().offset + batch.local.back().length == local.offset;
    const bool joins_remote =
        !batch.remote.empty() &&
        batch.remote.back().offset + batch.remote.back().length == remote_offset;
    if (!joins_local && batch.local.size() == limits.local_pieces) break;
    if (!joins_remote && batch.remote.size() == limits.remote_pieces) break;

    if (joins_local) {
      batch.local.back().length += local.length;
    } else {
      batch.local.push_back(local);
    }
    if (joins_remote) {
      batch.remote.back().length += local.length;
    } else {
      batch.remote.push_back({.offset = remote_offset, .length = local.length});
    }
    batch.bytes += local.length;
  }
  return batch;
}

}  // namespace millrace::fabric
