// Carries out one move: reads from whatever holds the blob, verifying or reconstructing as any
// reader does, and writes what the new placement lacks. Doing it twice does no harm.
#pragma once

#include <functional>

#include "absl/status/status.h"
#include "blob/targets.h"
#include "proto/cluster.pb.h"
#include "stored/store/store.h"

namespace millrace::stored {

struct TransferContext {
  TargetId self;
  Store& store;
  blob::Targets& targets;
  // Called after each few megabytes. It may sleep, and an error ends the move.
  std::function<absl::Status()> pace;
};

// On success every chunk that it had to write is durable.
absl::Status Transfer(const TransferContext& context, const proto::MoveOrder& order);

}  // namespace millrace::stored
