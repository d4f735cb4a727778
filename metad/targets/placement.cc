#include "metad/targets/placement.h"

#include <algorithm>
#include <tuple>

#include "absl/log/check.h"
#include "metad/targets/layout.h"

namespace millrace::metad {
namespace {

// Where the rules keep a target from its share, its credit must not grow for ever.
constexpr double kMaxCredit = 4;

struct Seat {
  const Candidate* candidate = nullptr;
  double rank = 0;  // The lower, the sooner it is chosen.
  uint32_t uses = 0;
  uint32_t leads = 0;  // Columns in which it stands first.
};

std::vector<Seat*> FillColumn(std::span<Seat> seats, uint32_t hosts, uint32_t copies) {
  std::vector<Seat*> column;
  std::vector<uint32_t> on_host(hosts);
  const auto cost = [&](const Seat& seat) {
    const bool taken = std::ranges::find(column, &seat) != column.end();
    return std::tuple(taken, on_host[seat.candidate->host], seat.uses, seat.rank);
  };
  while (column.size() < copies) {
    Seat& best = *std::ranges::min_element(seats, {}, cost);
    ++on_host[best.candidate->host];
    ++best.uses;
    column.push_back(&best);
  }
  // Readers that prefer the first copy then use all the targets.
  std::iter_swap(column.begin(), std::ranges::min_element(column, {}, &Seat::leads));
  ++column.front()->leads;
  return column;
}

}  // namespace

std::vector<TargetId> Placement::Place(std::span<const Candidate> candidates, uint32_t copies,
                                       uint32_t width) {
  CHECK(copies > 0 && candidates.size() >= copies);
  const size_t columns =
      width != 0 ? width : std::min<size_t>(candidates.size(), kWidestDefaultStripe);
  const auto weight = [](const Candidate& of) { return static_cast<double>(of.free_bytes) + 1; };
  double total_weight = 0;
  uint32_t hosts = 0;
  for (const Candidate& candidate : candidates) {
    total_weight += weight(candidate);
    hosts = std::max(hosts, candidate.host + 1);
  }

  std::vector<Seat> seats;
  seats.reserve(candidates.size());
  for (const Candidate& candidate : candidates) {
    double& credit = credit_[candidate.id];
    const double share = std::min(1.0, copies * weight(candidate) / total_weight);
    credit = std::min(credit + share, kMaxCredit);
    seats.push_back({.candidate = &candidate, .rank = -credit});
  }
  std::vector<TargetId> table;
  for (const Seat* seat : FillColumn(seats, hosts, copies)) {
    double& credit = credit_[seat->candidate->id];
    credit = std::max(credit - 1, -kMaxCredit);
    table.push_back(seat->candidate->id);
  }

  // Sorting by these ranks draws without replacement, in proportion to the weights.
  std::exponential_distribution<double> draw;
  for (Seat& seat : seats) seat.rank = draw(random_) / weight(*seat.candidate);
  while (table.size() < columns * copies) {
    for (const Seat* seat : FillColumn(seats, hosts, copies)) table.push_back(seat->candidate->id);
  }
  return table;
}

std::vector<TargetId> Placement::PlaceStripe(std::span<const Candidate> candidates,
                                             uint32_t shards) {
  std::vector<TargetId> stripe = Place(candidates, shards, 1);
  std::uniform_real_distribution<double> draw;
  std::vector<Seat> seats;
  uint32_t hosts = 0;
  for (const Candidate& candidate : candidates) {
    if (std::ranges::count(stripe, candidate.id) == 0) continue;
    seats.push_back({.candidate = &candidate, .rank = draw(random_)});
    hosts = std::max(hosts, candidate.host + 1);
  }
  std::ranges::transform(FillColumn(seats, hosts, shards), stripe.begin(),
                         [](const Seat* seat) { return seat->candidate->id; });
  return stripe;
}

}  // namespace millrace::metad
