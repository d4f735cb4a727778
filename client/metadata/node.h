// What metad tells of an inode, in a form that threads can share: none of it ever changes.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "blob/blob.h"
#include "common/error.h"
#include "common/ids.h"
#include "common/segments.h"
#include "common/trust/grant.h"
#include "proto/calls.pb.h"

namespace millrace::client {

struct Extent {
  uint64_t end() const { return offset + length; }

  // Of an extent in a blob: where the file's [from, to) lies in it, and what is stored of that.
  ByteRange PlainFor(uint64_t from, uint64_t to) const {
    return {blob_offset + (from - offset), to - from};
  }
  ByteRange StoredFor(uint64_t from, uint64_t to) const {
    return segments == nullptr ? PlainFor(from, to) : segments->StoredFor(PlainFor(from, to));
  }

  // Whether it lies within its blob, and has the segments that it needs.
  bool FitsBlob() const;

  uint64_t offset = 0;
  uint64_t length = 0;
  std::shared_ptr<const blob::Blob> blob;  // Null if the bytes are in `data`.
  uint64_t blob_offset = 0;
  std::string data;
  Grant grant = {};
  std::shared_ptr<const SegmentTable> segments = nullptr;  // If the blob is compressed.
};

// Null unless they are well formed.
std::shared_ptr<const SegmentTable> ShareSegments(const proto::Segments& wire);

// The extents in [begin, end) of one version of a file.
struct ExtentMap {
  // EIO unless the extents are in order and lie within their blobs.
  static absl::StatusOr<std::shared_ptr<const ExtentMap>> FromProto(const proto::ExtentList& list);

  bool Covers(uint64_t offset) const { return begin <= offset && offset < end; }

  // The extents that touch [from, to).
  std::span<const Extent> Overlapping(uint64_t from, uint64_t to) const;

  size_t MemoryUsed() const;

  uint64_t begin = 0;
  uint64_t end = 0;
  std::vector<Extent> extents;
};
using ExtentMapPtr = std::shared_ptr<const ExtentMap>;

struct Node {
  InodeId id() const { return InodeId(attr.inode()); }

  proto::Attr attr;
  ExtentMapPtr map;  // As of attr.data_version. Often null, or only part of the file.
};
using NodePtr = std::shared_ptr<const Node>;

inline absl::Status Incomplete() { return Error(EIO, "metad sent an incomplete answer"); }

// A response, with its nodes taken out and decoded.
struct Answer {
  static absl::StatusOr<Answer> Decode(proto::Response response);

  proto::Response response;
  uint64_t reboot = 0;  // As in proto::Welcome, when it arrived.
  NodePtr node;
  std::vector<NodePtr> others;
  std::vector<NodePtr> entries;  // One for each entry of the listing, which may be null.
  absl::flat_hash_map<BlobId, uint64_t> live_bytes;
};

}  // namespace millrace::client
