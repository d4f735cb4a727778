#include "millrace/loader.h"

#include <algorithm>
#include <atomic>
#include <mutex>

#include "absl/strings/str_cat.h"
#include "client/datasets/order.h"
#include "client/datasets/prefetcher.h"
#include "client/sdk/dataset_state.h"
#include "common/clock.h"
#include "common/error.h"
#include "common/limits.h"
#include "common/warning.h"

namespace millrace {
namespace {

constexpr uint64_t kMaxBatchOrWorld = uint64_t{1} << 30;

absl::Status CheckOptions(const LoaderOptions& options) {
  for (const uint64_t count : {options.batch_size, options.world_size}) {
    if (count == 0 || count > kMaxBatchOrWorld) {
      return Error(EINVAL, "batch_size and world_size must be from 1 to 2^30");
    }
  }
  if (options.rank < options.world_size) return absl::OkStatus();
  return Error(
      EINVAL, absl::StrCat("rank ", options.rank, " is not below world_size ", options.world_size));
}

uint64_t BytesOf(const Sample& sample) {
  uint64_t bytes = sample.contents.size();
  for (const Sample::Member& member : sample.members) bytes += member.contents.size();
  return bytes;
}

}  // namespace

struct Loader::State {
  State(std::shared_ptr<const Dataset::State> dataset, const LoaderOptions& options)
      : dataset(std::move(dataset)), options(options), turns(options, this->dataset->size(), {}) {}

  absl::Status Fill(uint64_t count);

  const std::shared_ptr<const Dataset::State> dataset;
  const LoaderOptions options;
  std::atomic<bool> interrupted = false;

  client::Turns turns;
  uint64_t taken = 0;         // Turns, by the batches that have been handed out.
  std::vector<Sample> batch;  // What there is of the next.
  LoaderPlace place;
  std::optional<absl::Time> handed_out;
  client::JobMeter::Span in_epoch;
  std::unique_ptr<client::Prefetcher> prefetcher;  // It uses `turns`.

  mutable std::mutex stats_mutex;
  LoaderStats stats;  // Guarded by stats_mutex.
};

absl::Status Loader::State::Fill(uint64_t count) {
  const Client::State& client = *dataset->client;
  if (!in_epoch) in_epoch = client.job().BeginEpoch();
  const auto waiting = client.job().BeginLoaderWait();
  const auto is_interrupted = [&] {
    return interrupted || (client.interrupted && client.interrupted());
  };
  client::Context context{
      .who = client.who,
      .patience = Patience(client.files->data_path().timeout, is_interrupted, {})};
  if (const uint64_t first = taken + batch.size(); prefetcher == nullptr) {
    const client::Finder find = [this, first](client::Context& context, uint64_t item, bool again) {
      return dataset->Find(context, turns.SampleAt(first + item), again);
    };
    prefetcher = std::make_unique<client::Prefetcher>(
        *client.files, client.who, find, turns.count() - first, options.prefetch_bytes);
  }
  batch.reserve(count);
  while (batch.size() < count) {
    absl::StatusOr<Buffer> bytes = prefetcher->Take(context);
    const bool has_moved_on = bytes.ok();
    absl::StatusOr<Sample> sample =
        dataset->Make(turns.SampleAt(taken + batch.size()), std::move(bytes));
    if (!sample.ok() && has_moved_on) prefetcher.reset();
    RETURN_IF_ERROR(sample.status());
    batch.push_back(*std::move(sample));
  }
  return absl::OkStatus();
}

Loader::Loader(std::shared_ptr<State> state) : state_(std::move(state)) {}
Loader::Loader(Loader&&) noexcept = default;
Loader& Loader::operator=(Loader&&) noexcept = default;
Loader::~Loader() = default;

absl::StatusOr<Loader> Loader::Create(const Dataset& dataset, const LoaderOptions& options) {
  RETURN_IF_ERROR(CheckOptions(options));
  if (options.warn_if_live && dataset.is_live() && options.world_size > 1) {
    Warn(
        "several ranks read a live directory, and will repeat or skip samples if it changes while "
        "they list it");
  }
  return Loader({new State(dataset.state_, options), DeleteUnlessInherited()});
}

absl::StatusOr<std::vector<Sample>> Loader::Next() {
  State& state = *state_;
  if (state.interrupted) return Error(EINTR, "interrupted");
  const absl::Time start = Clock::Real().Now();
  const uint64_t count = std::min(state.options.batch_size, state.turns.count() - state.taken);
  const absl::Status filled = count == 0 ? absl::OkStatus() : state.Fill(count);
  const absl::Time end = Clock::Real().Now();

  const std::scoped_lock lock(state.stats_mutex);
  LoaderStats& stats = state.stats;
  stats.storage += end - start;
  stats.consumer += start - std::exchange(state.handed_out, std::nullopt).value_or(start);
  RETURN_IF_ERROR(filled);
  if (count == 0) {
    state.in_epoch.reset();
    state.place.position = state.dataset->size();
    return std::vector<Sample>();
  }
  ++stats.batches;
  stats.samples += count;
  for (const Sample& sample : state.batch) stats.bytes += BytesOf(sample);
  stats.hedged_reads += state.prefetcher->TakeHedgedReads();
  state.taken += count;
  state.place = state.turns.PlaceAfter(state.taken);
  state.handed_out = end;
  return std::exchange(state.batch, {});
}

LoaderPlace Loader::place() const { return state_->place; }

absl::Status Loader::Seek(const LoaderPlace& place) {
  State& state = *state_;
  const uint64_t samples = state.dataset->size();
  if (place.position > samples) {
    return Error(EINVAL, absl::StrCat("position ", place.position, " is beyond the dataset's ",
                                      samples, " samples"));
  }
  state.prefetcher.reset();
  state.turns = {state.options, samples, place};
  state.taken = 0;
  state.batch.clear();
  state.place = place;
  state.handed_out.reset();
  state.in_epoch.reset();
  state.interrupted = false;
  return absl::OkStatus();
}

uint64_t Loader::steps() const {
  const client::Turns whole(state_->options, state_->dataset->size(), {});
  return DivideRoundingUp(whole.count(), state_->options.batch_size);
}

void Loader::Interrupt() { state_->interrupted = true; }

LoaderStats Loader::stats() const {
  const std::scoped_lock lock(state_->stats_mutex);
  LoaderStats stats = state_->stats;
  stats.provider = state_->dataset->client->files->data_path().targets.provider();
  return stats;
}

}  // namespace millrace
