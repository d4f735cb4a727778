// What every change to a file's contents involves.
#pragma once

#include <span>

#include "metad/calls/call.h"
#include "metad/files/extent_map.h"

namespace millrace::metad {

// Stores the edits, and the references to blobs that follow from them.
absl::Status FinishEdit(Call& call, ExtentEditor& editor, const Inode& file,
                        std::span<const proto::NewBlob* const> fresh = {});

// Sets the times, and takes away what must not survive a write.
absl::Status NoteWritten(Call& call, Inode& file, int64_t mtime);

// Removes file capabilities, as any change of contents or of owner does.
absl::Status DropCapabilities(Call& call, Inode& file);

// Moves on to the next data_version, and returns it.
uint64_t NextDataVersion(Inode& file);

// metad cannot tell that a compaction keeps the bytes, so one must not keep a file's privileges.
absl::StatusOr<bool> MayCompact(const View& view, const proto::InodeRecord& file,
                                const proto::Credentials& who);

}  // namespace millrace::metad
