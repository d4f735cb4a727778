#include "cli/reseed.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "cli/local/poll.h"
#include "client/cluster_status.h"
#include "common/error.h"
#include "common/text.h"

namespace millrace::cli {
namespace {

constexpr absl::Duration kTimeToLapse =
    absl::Seconds(6);  // For the term of a leader that has died.
constexpr absl::Duration kTimeToLead = absl::Minutes(1);
constexpr std::string_view kNameTheSource = ". Name the metad whose store is to count with --from";

absl::StatusOr<size_t> FindNamed(const MetadStates& states, const std::string& name) {
  for (size_t i = 0; i < states.size(); ++i) {
    if (states[i].ok() && states[i]->name() == name) return i;
  }
  return Error(ENOENT, "no metad that answers is named " + Quote(name));
}

// Whatever the chosen one lacks is lost, so a doubt is left to a person.
absl::StatusOr<size_t> FindFurthest(const MetadStates& states) {
  std::vector<size_t> holders;
  for (size_t i = 0; i < states.size(); ++i) {
    if (!states[i].ok()) {
      return Error(EHOSTUNREACH, absl::StrCat(states[i].status().message(),
                                              ". It may have the latest changes", kNameTheSource));
    }
    if (states[i]->has_files()) holders.push_back(i);
  }
  if (holders.empty()) return Error(ENOENT, "no metad has any metadata: restore a backup first");
  const size_t furthest = std::ranges::max(holders, {}, [&](size_t i) {
    return std::pair(states[i]->mark().generation(), states[i]->mark().entry());
  });
  const proto::JournalMark& best = states[furthest]->mark();
  for (const size_t i : holders) {
    const proto::JournalMark& mark = states[i]->mark();
    if (mark.history() != 0 && best.entry() != 0 && mark.generation() < best.generation()) continue;
    if (mark.history() == best.history()) continue;
    return Error(
        EINVAL, absl::StrCat("the stores of ", states[i]->name(), " and ", states[furthest]->name(),
                             " have different histories", kNameTheSource));
  }
  return furthest;
}

}  // namespace

absl::StatusOr<std::string> Reseed(const ClusterConfig& config,
                                   const std::optional<std::string>& from) {
  const MetadStates states = FetchMetadStates(config);
  uint64_t generation = 0;
  for (const absl::StatusOr<proto::MetadState>& state : states) {
    if (!state.ok()) continue;
    if (state->leads()) return Error(EBUSY, state->name() + " leads, so nothing needs reseeding");
    generation = std::max(generation, state->generation());
  }
  ASSIGN_OR_RETURN(const size_t source, from ? FindNamed(states, *from) : FindFurthest(states));
  absl::Status asked;
  PollUntil(kTimeToLapse, [&] {
    asked = AskToReseed(config, config.metads[source], generation + 1);
    return ErrnoOf(asked) != EBUSY;
  });
  // One that begins to lead breaks its connections.
  if (ErrnoOf(asked) != EHOSTUNREACH) RETURN_IF_ERROR(WithContext(asked, states[source]->name()));
  const absl::StatusOr<Leader> leader = FindLeader(config, kTimeToLead);
  if (!leader.ok()) return asked.ok() ? leader.status() : asked;
  if (leader->address.ToString() != config.metads[source].ToString()) {
    return Error(EBUSY,
                 leader->status.metad_name() + " has taken over instead: see `millrace status`");
  }
  return states[source]->name();
}

}  // namespace millrace::cli
