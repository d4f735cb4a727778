// Checks a stored chunk against the drive, on a thread that may wait for it.
#pragma once

#include <cstdlib>
#include <memory>

#include "stored/drive/drive.h"
#include "stored/store/records.h"

namespace millrace::stored {

using Blocks = std::unique_ptr<char, decltype(&std::free)>;

// Null if there is no memory. `size` is a multiple of kBlockSize.
Blocks AllocateBlocks(size_t size);

// Reads the chunk into `blocks`, and gives whether that has worked and its checksums match. It
// drains the queue.
bool ReadsBackIntact(IoQueue& queue, BlobId blob, const ChunkRecord& chunk, char* blocks);

}  // namespace millrace::stored
