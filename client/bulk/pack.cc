#include "client/bulk/pack.h"

#include <algorithm>

#include "common/error.h"
#include "common/limits.h"

namespace millrace::client {
namespace {

constexpr size_t kLargestInline = kFrameSize / 2;
// Until the blobs are known, an extent names this one, and its offset in the whole stream.
constexpr uint64_t kStream = UINT64_MAX;

// There are several blobs if a target failed on the way.
void Place(const proto::Extent& extent, std::span<const blob::EncodedBlob> blobs,
           proto::TreeEntry& file) {
  uint64_t blob_start = 0;
  for (const blob::EncodedBlob& blob : blobs) {
    const uint64_t begin = std::max(extent.blob_offset(), blob_start);
    const uint64_t end =
        std::min(extent.blob_offset() + extent.length(), blob_start + blob.plain_size());
    if (begin < end) {
      proto::Extent& part = *file.add_extents();
      part.set_offset(extent.offset() + (begin - extent.blob_offset()));
      part.set_length(end - begin);
      part.set_blob(blob.written.id.value());
      part.set_blob_offset(begin - blob_start);
    }
    blob_start += blob.plain_size();
  }
}

}  // namespace

Pack::Pack(const DataPath& path, Context& context, const proto::Layout& layout)
    : metadata_(path.metadata),
      job_(path.job),
      context_(context),
      layout_(layout),
      registration_(path.metadata.session().registration()),
      allocator_(path.allocations.For(context, layout, registration_)),
      writer_(path.targets, *allocator_, path.write_behind, layout) {}

absl::Status Pack::Add(proto::TreeEntry& file, uint64_t offset, std::span<const char> bytes) {
  if (bytes.empty()) return failure_;
  if (file.extents().empty()) job_.NoteOperation();
  job_.NoteWritten(bytes.size());
  proto::Extent* last = file.extents().empty() ? nullptr : &*file.mutable_extents()->rbegin();
  if (last == nullptr && bytes.size() <= kLargestInline) {
    last = file.add_extents();
    last->set_offset(offset);
    last->set_data(std::string_view(bytes.data(), bytes.size()));
  } else {
    if (last == nullptr || last->blob() != kStream || last->offset() + last->length() != offset) {
      if (failure_.ok()) failure_ = writer_.EndFrame(context_.patience);
      RETURN_IF_ERROR(failure_);
      last = file.add_extents();
      last->set_offset(offset);
      last->set_blob(kStream);
      last->set_blob_offset(size());
    }
    RETURN_IF_ERROR(Append(bytes));
  }
  last->set_length(last->length() + bytes.size());
  return failure_;
}

absl::Status Pack::Append(std::span<const char> bytes) {
  if (size() + bytes.size() > kMaxBlobSize) failure_.Update(Error(EFBIG, "the pack is too large"));
  if (failure_.ok()) failure_ = writer_.Append(bytes, context_.patience);
  return failure_;
}

absl::Status Pack::Finish(TreeEntries& files, NewBlobs& blobs) {
  context_.patience.NoteProgress();
  if (failure_.ok()) failure_ = writer_.Finish(context_.patience);
  RETURN_IF_ERROR(failure_);
  context_.patience.NoteProgress();
  const std::vector<blob::EncodedBlob> written = writer_.TakeBlobs();
  for (const blob::EncodedBlob& blob : written) {
    blob.ToProto(*blobs.Add());
    finished_.push_back(blob.written.id);
  }
  for (proto::TreeEntry& file : files) {
    google::protobuf::RepeatedPtrField<proto::Extent> extents;
    extents.Swap(file.mutable_extents());
    for (proto::Extent& extent : extents) {
      if (extent.blob() == kStream) {
        Place(extent, written, file);
      } else {
        *file.add_extents() = std::move(extent);
      }
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Answer> Pack::Commit(proto::Request request) {
  absl::StatusOr<Answer> answer = metadata_.Ask(context_, std::move(request), registration_);
  if (!answer.ok() && !Patience::RanOut(answer.status())) Abandon();
  return answer;
}

void Pack::Abandon() {
  for (const BlobId blob : finished_) allocator_->Abandon(blob);
}

}  // namespace millrace::client
