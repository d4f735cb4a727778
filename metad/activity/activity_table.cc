#include "metad/activity/activity_table.h"

#include <algorithm>
#include <ranges>
#include <vector>

#include "common/printable.h"
#include "metad/activity/slow_targets.h"

namespace millrace::metad {
namespace {

// One that only waits still comes before one that does next to nothing.
double RankOf(const proto::Load& load) {
  return WeightOf(load) + static_cast<double>(load.wait_us());
}

template <typename Key, typename Row>
void AddBusiest(std::map<Key, Row> all, google::protobuf::RepeatedPtrField<Row>& rows) {
  std::vector<Row*> ranked;
  ranked.reserve(all.size());
  for (auto& [key, row] : all) ranked.push_back(&row);
  std::ranges::stable_sort(ranked, std::greater(), [](Row* row) { return RankOf(row->load()); });
  for (Row* row : ranked | std::views::take(ActivityTable::kMaxRows)) rows.Add(std::move(*row));
}

}  // namespace

void ActivityTable::NoteClient(const Source& source, const proto::Activity& activity) {
  const absl::Duration span = absl::Milliseconds(activity.span_ms());
  const std::scoped_lock lock(mutex_);
  const absl::Time now = clock_.Now();
  Forget(now);
  for (const auto& job : activity.jobs() | std::views::take(kMaxJobsInReport)) {
    const std::string name = job.name().substr(0, kMaxJobName);
    if (const std::pair key(source.client, name);
        recent_.size() < kMaxRecent || recent_.contains(key)) {
      recent_.try_emplace(key, source).first->second.window.Add(now, span, job.load());
    }
    JobOnHost key(Printable(name), Printable(source.host));  // As the labels will be.
    if (totals_.size() >= kMaxTotals && !totals_.contains(key)) key = JobOnHost(kOtherJobs, "");
    Total& total = totals_[key];
    total.grown_at = now;
    AddLoad(total.load, job.load());
  }
  for (const auto& calls : activity.targets() | std::views::take(kMaxTargetsInReport)) {
    const auto target = targets_.find(TargetId(calls.id()));
    if (target == targets_.end()) continue;
    target->second.seen.Add(now, span, calls.load());
    AddLoad(target->second.seen_in_all, calls.load());
  }
}

void ActivityTable::NoteTarget(TargetId id, const proto::Load& served) {
  const std::scoped_lock lock(mutex_);
  const absl::Time now = clock_.Now();
  Target& target = targets_.try_emplace(id, now, now).first->second;
  if (now - target.heard_at > kSpan) target.steady_since = now;
  target.served.Add(now, now - std::exchange(target.heard_at, now), served);
}

void ActivityTable::Forget(absl::Time now) {
  if (now < next_forgetting_) return;
  next_forgetting_ = now + absl::Seconds(1);
  std::erase_if(recent_, [&](const auto& entry) {
    return !entry.second.window.HasAnySince(now - kDelay - kSpan);
  });
  std::erase_if(totals_,
                [&](const auto& entry) { return now - entry.second.grown_at > kTotalsKeptFor; });
}

void ActivityTable::Describe(bool with_descriptions, proto::ClusterActivity& recent) {
  const std::map<TargetId, double> slow = SlowTargets();
  std::map<std::string, proto::ClusterActivity::Job> jobs;
  std::map<ClientId, proto::ClusterActivity::Client> clients;
  std::map<ClientId, double> busiest;
  std::unique_lock lock(mutex_);
  const absl::Time to = clock_.Now() - kDelay;
  for (const auto& [key, entry] : recent_) {
    const auto& [id, name] = key;
    const proto::Load load = entry.window.Between(to - kSpan, to);
    if (load.ByteSizeLong() == 0) continue;
    proto::ClusterActivity::Job& job = jobs[name];
    job.set_name(name);
    job.set_clients(job.clients() + 1);
    AddLoad(*job.mutable_load(), load);

    proto::ClusterActivity::Client& client = clients[id];
    client.set_id(id.value());
    client.set_host(entry.source.host);
    if (with_descriptions) client.set_description(entry.source.description);
    AddLoad(*client.mutable_load(), load);
    if (RankOf(load) < busiest[id]) continue;
    busiest[id] = RankOf(load);
    client.set_job(name);
  }
  for (proto::ClusterActivity::Target& row : *recent.mutable_targets()) {
    const auto target = targets_.find(TargetId(row.info().id()));
    if (target == targets_.end()) continue;
    *row.mutable_served() = target->second.served.Between(to - kSpan, to);
    *row.mutable_seen() = target->second.seen.Between(to - kSpan, to);
    if (row.info().up() && slow.contains(target->first)) row.set_slowness(slow.at(target->first));
  }
  lock.unlock();
  recent.set_span_ms(absl::ToInt64Milliseconds(kSpan));
  AddBusiest(std::move(jobs), *recent.mutable_jobs());
  AddBusiest(std::move(clients), *recent.mutable_clients());
}

std::map<TargetId, double> ActivityTable::SlowTargets() {
  std::map<TargetId, proto::Load> seen;
  const std::scoped_lock lock(mutex_);
  const absl::Time now = clock_.Now();
  for (const auto& [id, target] : targets_) {
    seen[id] = target.seen.Between(now - Window::kMemory, now);
  }
  return FindSlowTargets(seen);
}

std::set<TargetId> ActivityTable::UnreachableTargets() {
  std::set<TargetId> unreachable;
  const std::scoped_lock lock(mutex_);
  const absl::Time now = clock_.Now();
  const absl::Time begin = now - Window::kMemory;
  const absl::Time middle = now - (Window::kMemory / 2);
  const auto only_failed = [](const proto::Load& calls) {
    return calls.errors() > 0 && calls.operations() == 0;
  };
  for (const auto& [id, target] : targets_) {
    if (target.steady_since <= begin && now - target.heard_at <= kSpan &&
        only_failed(target.seen.Between(begin, middle)) &&
        only_failed(target.seen.Between(middle, now))) {
      unreachable.insert(id);
    }
  }
  return unreachable;
}

ActivityTable::Totals ActivityTable::Scrape() {
  Totals totals;
  const std::scoped_lock lock(mutex_);
  Forget(clock_.Now());
  for (auto& [key, total] : totals_) {
    totals.jobs[key] = std::exchange(total.is_new, false) ? proto::Load() : total.load;
  }
  for (const auto& [id, target] : targets_) totals.seen[id] = target.seen_in_all;
  return totals;
}

}  // namespace millrace::metad
