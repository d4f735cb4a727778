// A Writer that compresses its stream, if the layout says so.
//
// The writer may have to end a blob after any stripe. So a compressed segment never crosses the end
// of a chunk: where the next one would, the chunk is filled up with plain bytes.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "blob/writer.h"
#include "common/segments.h"
#include "proto/types.pb.h"

namespace millrace::proto {
class NewBlob;
}  // namespace millrace::proto

namespace millrace::blob {

struct EncodedBlob {
  uint64_t plain_size() const { return segments.plain().length; }
  void ToProto(proto::NewBlob& wire) const;

  WrittenBlob written;
  SegmentTable segments;
};

// It has the Writer's rules, and all its sizes count plain bytes.
class Encoder {
 public:
  Encoder(Targets& targets, Allocator& allocator, MemoryBudget& budget,
          const proto::Layout& layout);

  absl::Status Append(std::span<const char> bytes, Patience& patience);

  // Pads the stream so that what follows shares no stored frame with what came before. EFBIG if
  // there is no room for that.
  absl::Status EndFrame(Patience& patience);

  absl::Status Finish(Patience& patience);
  std::vector<EncodedBlob> TakeBlobs();

  uint64_t size() const { return segments_.plain().length + staged_.size(); }
  bool ended() const { return ended_; }

 private:
  // Makes a segment of the start of `plain`, or of all of it.
  absl::Status Encode(std::span<const char> plain, Patience& patience);
  // The same for `staged_`, which keeps the rest.
  absl::Status EncodeStaged(Patience& patience);
  // Empty if `plain` is better stored as it is.
  std::span<const char> Shrink(std::span<const char> plain);
  // The segment is in the stream even if this fails.
  absl::Status Emit(uint64_t plain_length, std::span<const char> stored, Patience& patience);
  absl::Status SendLeftover(Patience& patience);
  absl::Status Flush(Patience& patience);

  MemoryBudget& budget_;
  const uint32_t chunk_size_;
  const bool compresses_;
  Writer writer_;

  SegmentTable segments_;
  std::string leftover_;  // The end of the last segment, if the writer was interrupted.
  std::string staged_;    // Plain bytes that are too few for a segment.
  MemoryBudget::Charge staging_;
  uint32_t passed_over_ = 0;  // Segments in a row that did not shrink, or were not tried.
  bool ended_ = false;
};

}  // namespace millrace::blob
