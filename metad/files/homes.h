// An inode that has several names, or none, has no parent. It records its *homes* instead: the
// directories that hold its names, or that held the last or made it.
#pragma once

#include <cstdint>

#include "proto/metad_store.pb.h"

namespace millrace::metad {

// For a name that is made in a directory or leaves it. Call them before the inode's nlink or parent
// changes.
void NoteFurtherName(proto::InodeRecord& inode, const proto::InodeRecord::Home& place);
void NoteNameDropped(proto::InodeRecord& inode, const proto::InodeRecord::Home& place);
void SetSoleHome(proto::InodeRecord& inode, uint64_t directory, uint64_t listed_in = 0);

// The first home is where the inode counts, and it follows its last name there.
void NoteNameMoved(proto::InodeRecord& inode, const proto::InodeRecord::Home& from,
                   const proto::InodeRecord::Home& to);

}  // namespace millrace::metad
