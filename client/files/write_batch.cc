#include "client/files/write_batch.h"

#include <algorithm>
#include <utility>

#include "common/error.h"
#include "common/limits.h"

namespace millrace::client {
namespace {

// The rest of a commit's extents are for runs that a failover cuts in two.
constexpr size_t kMaxRuns = kMaxCommitExtents * 3 / 4;
// Runs of appends stay this short, so that after a failure the whole ones can be kept.
constexpr uint64_t kAppendRun = 256 * kKiB;

}  // namespace

WriteBatch::WriteBatch(const DataPath& path, const Context& context, const proto::Attr& file,
                       bool append, uint64_t registration)
    : path_(path),
      layout_(file.layout()),
      append_(append),
      registration_(registration),
      request_(context.NewRequest()),
      allocator_(path.allocations.For(context, file.layout(), registration)) {
  request_.mutable_commit()->set_inode(file.inode());
  request_.mutable_commit()->set_append(append);
}

bool WriteBatch::Accepts(bool append, size_t size) const {
  return append == append_ && runs_.size() < kMaxRuns && StreamSize() + size <= kMaxBlobSize &&
         !(writer_ && writer_->ended());
}

absl::Status WriteBatch::Add(uint64_t offset, std::span<const char> bytes, Patience& patience) {
  const uint64_t stream_offset = StreamSize();
  if (!writer_ && inline_.size() + bytes.size() <= kMaxInlineExtent) {
    inline_.append(bytes.data(), bytes.size());
  } else {
    if (!writer_) {
      writer_.emplace(path_.targets, *allocator_, path_.write_behind, layout_);
      if (absl::Status moved = writer_->Append(inline_, patience); !moved.ok()) {
        writer_.reset();
        return moved;
      }
      inline_.clear();
    }
    RETURN_IF_ERROR(writer_->Append(bytes, patience));
  }

  Run* last = runs_.empty() ? nullptr : &runs_.back();
  if (last != nullptr && last->offset + last->length == offset &&
      last->stream_offset + last->length == stream_offset &&
      (!append_ || last->length < kAppendRun)) {
    last->length += bytes.size();
  } else {
    runs_.push_back({.offset = offset, .stream_offset = stream_offset, .length = bytes.size()});
  }
  bytes_added_ += bytes.size();
  return absl::OkStatus();
}

absl::Status WriteBatch::Finish(Patience& patience) {
  return writer_ && !runs_.empty() ? writer_->Finish(patience) : absl::OkStatus();
}

std::optional<proto::Request> WriteBatch::TakeCommit() {
  proto::Commit& commit = *request_.mutable_commit();
  if (writer_) {
    ListBlobExtents(commit);
  } else {
    for (const Run& run : runs_) {
      proto::Extent& extent = *commit.add_extents();
      extent.set_offset(run.offset);
      extent.set_length(run.length);
      extent.set_data(std::string_view(inline_).substr(run.stream_offset, run.length));
    }
  }
  if (!commit.extents().empty()) return std::move(request_);
  Abandon();
  return std::nullopt;
}

void WriteBatch::Abandon() {
  for (const BlobId blob : std::exchange(committing_, {})) allocator_->Abandon(blob);
}

void WriteBatch::ListBlobExtents(proto::Commit& commit) {
  const std::vector<blob::EncodedBlob> blobs = writer_->TakeBlobs();
  uint64_t durable = 0;
  for (const blob::EncodedBlob& blob : blobs) {
    blob.ToProto(*commit.add_blobs());
    durable += blob.plain_size();
    committing_.push_back(blob.written.id);
  }
  auto blob = blobs.begin();
  uint64_t blob_start = 0;  // In the stream.
  for (const Run& run : runs_) {
    const uint64_t run_end = run.stream_offset + run.length;
    if (append_ && run_end > durable) break;
    for (uint64_t at = run.stream_offset; at < std::min(run_end, durable);) {
      for (; at >= blob_start + blob->plain_size(); ++blob) blob_start += blob->plain_size();
      proto::Extent& extent = *commit.add_extents();
      extent.set_offset(run.offset + (at - run.stream_offset));
      extent.set_length(std::min(run_end, blob_start + blob->plain_size()) - at);
      extent.set_blob(blob->written.id.value());
      extent.set_blob_offset(at - blob_start);
      at += extent.length();
    }
  }
}

}  // namespace millrace::client
