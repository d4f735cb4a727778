#include "metad/targets/redundancy.h"

#include <algorithm>
#include <iterator>

#include "common/limits.h"
#include "common/stripes.h"

namespace millrace::metad {

TargetSet Absences::Gone() const {
  TargetSet gone;
  std::ranges::set_intersection(down, removed, std::inserter(gone, gone.end()));
  return gone;
}

bool Names(const proto::BlobRecord& blob, uint32_t target) {
  return std::ranges::find(blob.targets(), target) != blob.targets().end();
}

proto::Share ShareOf(const proto::BlobRecord& blob, uint32_t target) {
  proto::Share share;
  for (int slot = 0; slot < blob.targets_size(); ++slot) {
    if (blob.targets(slot) == target)
      share.set_mask(share.mask() | uint64_t{1} << (slot / blob.copies()));
  }
  if (share.mask() == 0) return share;
  share.set_first_chunk(blob.first_chunk());
  share.set_end_chunk(Stripes::Of(blob).end_chunk());
  share.set_columns(ColumnCount(blob));
  return share;
}

bool Covers(const proto::Share& share, uint32_t chunk) {
  return chunk >= share.first_chunk() && chunk < share.end_chunk() && share.columns() != 0 &&
         ((share.mask() >> ((chunk - share.first_chunk()) % share.columns() % kMaxStripeWidth)) &
          1) != 0;
}

Load LoadOfColumn(const proto::BlobRecord& blob, uint32_t column) {
  const Stripes stripes = Stripes::Of(blob);
  const uint32_t numbers = stripes.end_chunk() - stripes.first_chunk;
  if (column >= numbers) return {};
  const uint32_t whole = (numbers - 1 - column) / ColumnCount(blob);
  const uint32_t last =
      stripes.LengthOf(stripes.first_chunk + column + (whole * ColumnCount(blob)));
  return {.chunks = whole + (last != 0 ? 1 : 0),
          .bytes = (uint64_t{whole} * stripes.chunk_size) + RoundUp(last, kFrameSize)};
}

Load LoadOn(const proto::BlobRecord& blob, uint32_t target) {
  Load load;
  for (int slot = 0; slot < blob.targets_size(); ++slot) {
    if (blob.targets(slot) != target) continue;
    const Load column = LoadOfColumn(blob, slot / blob.copies());
    load.chunks += column.chunks;
    load.bytes += column.bytes;
  }
  return load;
}

int SpareOf(const proto::BlobRecord& blob, absl::FunctionRef<bool(uint32_t)> is_lost,
            const BadCopies& bad) {
  const Stripes stripes = Stripes::Of(blob);
  int most_losses = 0;
  const auto examine_stripe_of = [&](uint32_t member) {
    const uint32_t first = member - stripes.ShardOf(member);
    int losses = 0;
    for (uint32_t chunk = first; chunk < first + stripes.stripe_chunks(); ++chunk) {
      if (stripes.LengthOf(chunk) == 0) continue;
      for (const uint32_t target : TargetsOfChunk(blob, chunk)) {
        if (is_lost(target) || bad.contains({chunk, target})) ++losses;
      }
    }
    most_losses = std::max(most_losses, losses);
  };
  // Later stripes lie on the same targets as the first ones.
  for (uint32_t column = 0; column < ColumnCount(blob); column += stripes.stripe_chunks()) {
    examine_stripe_of(stripes.first_chunk + column);
  }
  for (const auto& [chunk, target] : bad) examine_stripe_of(chunk);
  return static_cast<int>(LossesSurvived(blob)) - most_losses;
}

bool IsReadable(const proto::BlobRecord& blob, const TargetSet& down, const BadCopies& bad) {
  return SpareOf(blob, [&](uint32_t target) { return down.contains(target); }, bad) >= 0;
}

}  // namespace millrace::metad
