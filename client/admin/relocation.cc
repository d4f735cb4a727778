#include "client/admin/relocation.h"

#include <algorithm>
#include <functional>
#include <tuple>
#include <utility>
#include <vector>

#include "common/stripes.h"

namespace millrace::admin {
namespace {

struct Fitness {
  auto operator<=>(const Fitness&) const = default;

  int64_t margin = INT64_MAX;  // Further losses that the worst stripe survives. Lost if negative.
  int64_t balance = 0;         // Less one for each copy that is not where the record says.
};

Fitness Judge(const proto::BlobRecord& blob, const Holdings& holdings) {
  const Stripes stripes = Stripes::Of(blob);
  std::vector<int64_t> margins(stripes.stripe_count(), LossesSurvived(blob));
  Fitness fitness;
  for (uint32_t chunk = stripes.first_chunk; chunk < stripes.end_chunk(); ++chunk) {
    if (stripes.LengthOf(chunk) == 0) continue;
    int64_t& margin = margins[(chunk - stripes.first_chunk) / stripes.stripe_chunks()];
    for (const uint32_t target : TargetsOfChunk(blob, chunk)) {
      const auto found = holdings.find(target);
      if (found != holdings.end() && found->second.chunks.contains(chunk)) continue;
      --margin;
      --fitness.balance;
    }
    fitness.margin = std::min(fitness.margin, margin);
  }
  return fitness;
}

// Who might serve one column.
struct Column {
  std::vector<uint32_t> holders;  // Those with any of its chunks, the best first.
  std::vector<uint32_t> spares;   // The others, starting with those that the old record names.
  uint32_t whole = 0;             // How many have all of its chunks.
};

Column Survey(const proto::BlobRecord& old, const Holdings& holdings, const Stripes& stripes,
              uint32_t column, uint32_t columns) {
  const uint32_t first = stripes.first_chunk + column;
  std::vector<uint32_t> chunks;
  for (uint32_t chunk = first; chunk < stripes.end_chunk(); chunk += columns) {
    if (stripes.LengthOf(chunk) != 0) chunks.push_back(chunk);
  }
  Column result;
  std::vector<std::tuple<size_t, uint32_t, uint32_t>> ranks;
  if (stripes == Stripes::Of(old)) {
    const auto named = TargetsOfChunk(old, first);
    result.spares.assign(named.begin(), named.end());
  }
  for (const auto& [target, holding] : holdings) {
    const auto is_held = [&](uint32_t chunk) { return holding.chunks.contains(chunk); };
    const size_t held = std::ranges::count_if(chunks, is_held);
    if (held == chunks.size()) ++result.whole;
    if (held > 0) {
      ranks.emplace_back(held, holding.generation, target);
      std::erase(result.spares, target);
    } else if (std::ranges::count(result.spares, target) == 0) {
      result.spares.push_back(target);
    }
  }
  std::ranges::sort(ranks, std::greater());
  for (const auto& rank : ranks) result.holders.push_back(std::get<2>(rank));
  return result;
}

void PlaceCopies(const std::vector<Column>& columns, uint32_t wanted, proto::BlobRecord& blob) {
  uint32_t copies = std::max(wanted, std::ranges::min(columns, {}, &Column::whole).whole);
  for (const Column& column : columns) {
    copies = std::min<size_t>({copies, kMaxCopies, column.holders.size() + column.spares.size()});
  }
  blob.set_copies(copies);
  for (const Column& column : columns) {
    std::vector<uint32_t> targets = column.holders;
    targets.insert(targets.end(), column.spares.begin(), column.spares.end());
    blob.mutable_targets()->Add(targets.begin(), targets.begin() + copies);
  }
}

// Gives the column a holder of its own, moving earlier columns to other holders if need be.
bool Match(const std::vector<Column>& columns, uint32_t column, std::set<uint32_t>& tried,
           std::map<uint32_t, uint32_t>& column_of) {
  for (const uint32_t target : columns[column].holders) {
    if (!tried.insert(target).second) continue;
    if (column_of.contains(target) && !Match(columns, column_of[target], tried, column_of))
      continue;
    column_of[target] = column;
    return true;
  }
  return false;
}

// With too few targets, it leaves the record without any.
void PlaceShards(const std::vector<Column>& columns, proto::BlobRecord& blob) {
  std::map<uint32_t, uint32_t> column_of;
  std::vector<uint32_t> unmatched;
  for (uint32_t column = 0; column < columns.size(); ++column) {
    std::set<uint32_t> tried;
    if (!Match(columns, column, tried, column_of)) unmatched.push_back(column);
  }
  for (const uint32_t column : unmatched) {
    const auto is_free = [&](uint32_t target) { return !column_of.contains(target); };
    const auto spare = std::ranges::find_if(columns[column].spares, is_free);
    if (spare == columns[column].spares.end()) return;
    column_of[*spare] = column;
  }
  blob.set_copies(1);
  blob.mutable_targets()->Resize(static_cast<int>(columns.size()), 0);
  for (const auto& [target, column] : column_of) blob.set_targets(static_cast<int>(column), target);
}

proto::BlobRecord Place(const proto::BlobRecord& old, const Holdings& holdings,
                        const Stripes& stripes, uint32_t width) {
  proto::BlobRecord blob = old;
  blob.clear_targets();
  blob.clear_tier();
  blob.set_chunk_size(stripes.chunk_size);
  blob.set_data_shards(stripes.data_shards);
  blob.set_parity_shards(stripes.parity_shards);
  blob.set_first_chunk(stripes.first_chunk);
  for (const auto& [target, holding] : holdings) {
    blob.set_generation(std::max(blob.generation(), holding.generation));
  }
  std::vector<Column> columns;
  columns.reserve(width);
  for (uint32_t i = 0; i < width; ++i) columns.push_back(Survey(old, holdings, stripes, i, width));
  if (stripes.is_coded()) {
    PlaceShards(columns, blob);
  } else {
    PlaceCopies(columns, LossesSurvived(old) + 1, blob);
  }
  return blob;
}

// The ways of cutting the blob of which chunks are left. How it was first cut, only `old` can tell,
// and not if it is offloaded.
std::vector<Stripes> FindCuts(const proto::BlobRecord& old, const Holdings& holdings) {
  std::vector<Stripes> cuts;
  if (!old.has_tier()) cuts.push_back(Stripes::Of(old));
  for (const auto& [target, holding] : holdings) {
    for (const uint32_t chunk : holding.chunks) {
      if (chunk < Stripes::kNumbersPerCut) continue;
      const Stripes cut = Stripes::OfRenumbered(chunk, old.size());
      if (cut.IsValid() && std::ranges::count(cuts, cut) == 0) cuts.push_back(cut);
    }
  }
  return cuts;
}

}  // namespace

std::optional<proto::BlobRecord> Relocate(const proto::BlobRecord& old, const Holdings& holdings) {
  std::optional<proto::BlobRecord> best;
  Fitness to_beat = old.has_tier() ? Fitness{.margin = -1} : Judge(old, holdings);
  for (const Stripes& cut : FindCuts(old, holdings)) {
    const uint32_t narrowest = cut.stripe_chunks();
    const uint32_t widest =
        cut.is_coded() ? narrowest : std::min(cut.stripe_count(), kMaxStripeWidth);
    for (uint32_t width = narrowest; width <= widest; ++width) {
      proto::BlobRecord blob = Place(old, holdings, cut, width);
      if (!IsWellFormed(blob)) continue;
      const Fitness fitness = Judge(blob, holdings);
      if (fitness.margin < 0 || fitness <= to_beat) continue;
      to_beat = fitness;
      best = std::move(blob);
    }
  }
  return best;
}

}  // namespace millrace::admin
