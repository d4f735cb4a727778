#include "stored/store/read_back.h"

#include <utility>

#include "absl/log/check.h"
#include "common/checksum.h"

namespace millrace::stored {

Blocks AllocateBlocks(size_t size) {
  return {static_cast<char*>(std::aligned_alloc(kBlockSize, size)), &std::free};
}

bool ReadsBackIntact(IoQueue& queue, BlobId blob, const ChunkRecord& chunk, char* blocks) {
  bool readable = false;
  Io read = {.done = [&readable](const absl::Status& status) { readable = status.ok(); }};
  CHECK(read.Absorb(chunk.location(), blocks));
  queue.Add(std::move(read));
  queue.Drain();
  return readable && FramesMatch(blob, chunk.blob_offset, {blocks, chunk.length}, chunk.checksums);
}

}  // namespace millrace::stored
