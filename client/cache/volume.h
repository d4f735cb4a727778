// A volume: frames in the order of their arrival, and an index of them. docs/cache.md has the
// format.
//
// Nothing is ever synced. Every checksum depends on the cluster and on the volume, so whatever a
// crash or a mix-up leaves is either right or is seen to be wrong.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cache/directory.h"
#include "client/cache/part.h"
#include "client/cache/policy.h"

namespace millrace::cache {

// Any thread may read, and one at a time may do the rest.
class Volume {
 public:
  static constexpr uint64_t kRecordBytes = 40;

  // Whole frames, or none if it only says that the grant is genuine.
  struct Record {
    Part part;
    uint64_t position = 0;
  };

  // What frames take in a volume, with their checksums.
  static uint64_t SpaceFor(uint64_t length);

  // The memory that reading them past the page cache takes.
  static uint64_t ScratchFor(uint64_t length) {
    return RoundUp(SpaceFor(length), kFrameSize) + kFrameSize;
  }

  // Whose file this is, if a volume's.
  static std::optional<uint64_t> IdOf(std::string_view name);

  static absl::StatusOr<std::shared_ptr<Volume>> Create(const Directory& directory,
                                                        std::string_view cluster);
  static absl::StatusOr<std::shared_ptr<Volume>> Open(const Directory& directory,
                                                      std::string_view cluster, uint64_t id);
  static void Remove(const Directory& directory, uint64_t id);

  Volume(const Directory& directory, std::string_view cluster, uint64_t id, UniqueFd frames,
         UniqueFd index);

  // Call it once, after Open. It cuts off what a crash has left unfinished. EIO if anything else is
  // amiss, or there are more than `max_records`.
  absl::StatusOr<std::vector<Record>> Recover(uint64_t max_records);

  // `bytes` are those of `part`, which starts a frame. Gives their position. A failure adds
  // nothing.
  absl::StatusOr<uint64_t> Append(const Part& part, std::span<const char> bytes);

  // Has the drive start on frames that will be read soon.
  void Prefetch(uint64_t position, uint64_t length) const;
  // Whether they are better read past the page cache, which for large runs that are not in it yet
  // costs more time than all else.
  bool PrefersDirect(uint64_t position, uint64_t length) const;
  // Fills `bytes` with the frames at `position`, which must be those from `offset` of the blob.
  // With `scratch`, aligned to 4 KiB, it goes past the page cache.
  absl::Status Read(uint64_t position, BlobId blob, uint64_t offset, std::span<char> bytes,
                    char* scratch) const;

  Stamp LastUse() const;
  void NoteUse(Stamp now) const;  // Any thread may.
  bool IsRemoved() const;

  uint64_t id() const { return id_; }
  uint64_t frames_bytes() const { return frames_end_; }
  uint64_t records() const { return index_end_ / kRecordBytes; }
  uint64_t drive_bytes() const;  // In whole blocks.

 private:
  uint32_t ChecksumOf(BlobId blob, uint64_t offset, std::span<const char> frame) const;

  const uint64_t id_;
  const uint64_t salt_;
  const UniqueFd frames_;
  const UniqueFd index_;
  const UniqueFd direct_;  // The frames again, if their file system has O_DIRECT.
  uint64_t frames_end_;
  uint64_t index_end_;
};

}  // namespace millrace::cache
