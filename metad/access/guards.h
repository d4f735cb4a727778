// Who may read the whole of a tree, and so may have its manifest. Most trees have only a few
// different owners and modes, so the answer fits in the manifest's inode.
#pragma once

#include "proto/metad_store.pb.h"

namespace millrace::metad {

// Takes one inode of the tree into account.
void AddGuard(const proto::Attr& inode, proto::Guards& guards);

bool PassesGuards(const proto::Guards& guards, const proto::Credentials& who);

}  // namespace millrace::metad
