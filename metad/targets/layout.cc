#include "metad/targets/layout.h"

#include <algorithm>
#include <bit>

#include "absl/strings/str_cat.h"
#include "common/error.h"
#include "common/limits.h"
#include "common/stripes.h"
#include "common/text.h"

namespace millrace::metad {

absl::Status CheckLayout(const proto::Layout& layout) {
  if (layout.copies() < 1 || layout.copies() > kMaxCopies) {
    return Error(EINVAL, absl::StrCat("a layout has from 1 to ", kMaxCopies, " copies, not ",
                                      layout.copies()));
  }
  if (layout.stripe_width() > kMaxStripeWidth) {
    return Error(EINVAL, absl::StrCat("the stripe width is at most ", kMaxStripeWidth, ", not ",
                                      layout.stripe_width()));
  }
  if (const uint32_t shards = layout.data_shards(); shards != 0) {
    if (shards < kMinDataShards || shards > kMaxDataShards || layout.copies() < 2) {
      return Error(EINVAL,
                   absl::StrCat("an erasure code has from ", kMinDataShards, " to ", kMaxDataShards,
                                " shards of data, and at least one of parity"));
    }
    if (layout.stripe_width() != 0)
      return Error(EINVAL, "an erasure code sets the stripe width itself");
  }
  if (!proto::Codec_IsValid(layout.codec())) {
    return Error(EINVAL, absl::StrCat("there is no codec ", static_cast<int>(layout.codec())));
  }
  const uint32_t size = layout.chunk_size();
  if (!std::has_single_bit(size) || size < kMinChunkSize || size > kMaxChunkSize) {
    return Error(EINVAL,
                 absl::StrCat("the chunk size is a power of two from ", FormatSize(kMinChunkSize),
                              " to ", FormatSize(kMaxChunkSize), ", not ", size, " bytes"));
  }
  return absl::OkStatus();
}

absl::Status CheckEnoughTargets(const proto::Layout& layout, size_t targets, int code) {
  if (targets >= TargetsNeeded(layout)) return absl::OkStatus();
  const char* const parts = layout.data_shards() != 0 ? "shards" : "copies";
  return Error(code, absl::StrCat("too few targets: the layout needs ", TargetsNeeded(layout),
                                  " for its ", parts, ", and the cluster has ", targets,
                                  ". Add targets, or set a layout with fewer ", parts));
}

proto::BlobRecord EmptyBlob(const proto::Layout& layout) {
  const bool is_coded = layout.data_shards() != 0;
  proto::BlobRecord blob;
  blob.set_generation(1);
  blob.set_chunk_size(layout.chunk_size());
  blob.set_copies(is_coded ? 1 : layout.copies());
  blob.set_data_shards(layout.data_shards());
  blob.set_parity_shards(is_coded ? layout.copies() - 1 : 0);
  return blob;
}

void FitToSize(proto::BlobRecord& blob, uint64_t size) {
  blob.set_size(size);
  const uint64_t pieces = DivideRoundingUp(size, blob.chunk_size());
  if (blob.data_shards() != 0) {
    if (pieces > 1) return;
    blob.set_copies(blob.parity_shards() + 1);
    blob.clear_data_shards();
    blob.clear_parity_shards();
  }
  blob.mutable_targets()->Truncate(
      static_cast<int>(std::min<uint64_t>(blob.targets_size(), pieces * blob.copies())));
}

proto::BlobRecord Reshaped(const proto::BlobRecord& blob, const proto::Layout& layout,
                           uint32_t default_width) {
  proto::BlobRecord shape = EmptyBlob(layout);
  const uint32_t width = layout.stripe_width() != 0 ? layout.stripe_width() : default_width;
  shape.mutable_targets()->Resize(
      static_cast<int>(TargetsNeeded(layout) * (layout.data_shards() != 0 ? 1 : width)), 0);
  FitToSize(shape, blob.size());
  shape.set_id(blob.id());
  shape.set_first_chunk(blob.first_chunk());
  if (blob.size() <= std::min(blob.chunk_size(), shape.chunk_size()))
    shape.set_chunk_size(blob.chunk_size());
  // An offloaded blob's record does not say how it was first cut, and so what low numbers mean.
  if (Stripes::Of(shape) != Stripes::Of(blob) || blob.has_tier())
    shape.set_first_chunk(Stripes::Of(shape).Renumbered().first_chunk);
  return shape;
}

bool Conforms(const proto::BlobRecord& blob, const proto::Layout& layout) {
  if (blob.has_tier()) return false;
  const proto::BlobRecord shape = Reshaped(blob, layout, ColumnCount(blob));
  return Stripes::Of(shape) == Stripes::Of(blob) && shape.copies() == blob.copies() &&
         shape.targets_size() == blob.targets_size();
}

}  // namespace millrace::metad
