#include "metad/metrics.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

namespace millrace::metad {
namespace {

using monitoring::Labels;
using monitoring::Page;
using monitoring::Seconds;

void CollectCalls(Core& core, Page& page) {
  const auto& calls = *proto::Request::descriptor()->FindOneofByName("call");
  for (int i = 0; i < calls.field_count(); ++i) {
    const auto kind = static_cast<proto::Request::CallCase>(calls.field(i)->number());
    page.AddOperations("metad_call", "calls", core.calls(kind).Read(),
                       {{"call", std::string(calls.field(i)->name())}});
  }
  Store& store = core.tables().store;
  const uint64_t durable = store.syncer().durable_position();
  page.AddGauge("metad_journal_unsynced_batches", "Batches that are not durable yet.",
                std::max(store.position(), durable) - durable);
}

void CollectHealth(proto::ClusterStatus::Health verdict, int problems, Page& page) {
  for (const auto health : {proto::ClusterStatus::OK, proto::ClusterStatus::DEGRADED,
                            proto::ClusterStatus::UNAVAILABLE}) {
    page.AddGauge("cluster_health", "1 for the health that `millrace status` gives.",
                  verdict == health,
                  {{"health", absl::AsciiStrToLower(proto::ClusterStatus::Health_Name(health))}});
  }
  page.AddGauge("cluster_problems", "Problems that need a person now.", problems);
}

void CollectCounts(const proto::ClusterStatus& status, Page& page) {
  page.AddGauge("cluster_warnings", "Warnings, which are advice.", status.warnings_size());
  page.AddGauge("cluster_clients", "Registered clients.", status.clients());
  page.AddGauge("cluster_inodes", "Files and directories.", status.inodes());
  page.AddGauge("cluster_blobs", "Stored blobs.", status.blobs());
  page.AddGauge("cluster_degraded_blobs", "Blobs that lack some of their redundancy.",
                status.degraded_blobs());
  page.AddGauge("cluster_lost_blobs", "Blobs that cannot be read.", status.lost_blobs());
  page.AddGauge("cluster_bad_chunks", "Bad copies that are yet to be mended.", status.bad_copies());
  page.AddGauge("cluster_last_backup_timestamp_seconds", "When metad was last backed up, or 0.",
                status.last_backup() / 1'000'000'000);

  const proto::ClusterStatus::Work& work = status.work();
  for (const auto& [reason, blobs] :
       {std::pair("repair", work.repair_blobs()), std::pair("drain", work.drain_blobs()),
        std::pair("convert", work.convert_blobs())}) {
    page.AddGauge("cluster_backlog_blobs", "Blobs that are to be moved.", blobs,
                  {{"reason", reason}});
  }
  page.AddGauge("cluster_backlog_bytes", "What those moves have yet to write.", work.bytes_left());
  page.AddGauge("cluster_stuck_blobs", "Blobs that cannot be moved.", work.stuck_blobs());
}

void CollectTarget(const proto::ClusterStatus::Target& target, const proto::Load& seen,
                   Page& page) {
  const proto::TargetInfo& info = target.info();
  const Labels labels = {
      {"target", absl::StrCat(info.id())}, {"name", info.name()}, {"host", info.host()}};
  page.AddGauge("target_up", "Whether it sends heartbeats.", info.up(), labels);
  page.AddGauge("target_paused", "Whether its host is paused.", target.paused(), labels);
  page.AddGauge("target_failing", "Whether its drive keeps failing.", target.failing(), labels);
  page.AddGauge("target_slow", "Whether it is slower than its fellows.", target.slow(), labels);
  page.AddGauge("target_used_bytes", "The room that its chunks take.", target.used_bytes(), labels);
  page.AddGauge("target_capacity_bytes", "That, and what can still be stored.",
                target.capacity_bytes(), labels);
  page.AddCounter("target_calls", "Calls of clients that it answered.", seen.operations(), labels);
  page.AddCounter("target_call_seconds", "How long those took, with the network.",
                  Seconds(seen.wait_us()), labels);
  page.AddCounter("target_failed_calls", "Calls of clients that failed or timed out.",
                  seen.errors(), labels);
}

void CollectJob(const ActivityTable::JobOnHost& job, const proto::Load& load, Page& page) {
  // Prometheus has a label "job" of its own.
  const Labels labels = {{"job_name", job.first}, {"host", job.second}};
  page.AddCounter("job_read_bytes", "Bytes that a job has read.", load.read_bytes(), labels);
  page.AddCounter("job_written_bytes", "Bytes that it has written.", load.written_bytes(), labels);
  page.AddCounter("job_operations", "Its calls and samples.", load.operations(), labels);
  page.AddCounter("job_wait_seconds", "How long its threads have waited for storage.",
                  Seconds(load.wait_us()), labels);
  if (load.loader_us() == 0) return;
  page.AddCounter("job_loader_seconds", "How long its loaders have been in an epoch.",
                  Seconds(load.loader_us()), labels);
  page.AddCounter("job_loader_wait_seconds", "How much of that they have waited for storage.",
                  Seconds(load.loader_wait_us()), labels);
}

}  // namespace

void CollectMetrics(Core& core, Page& page) {
  CollectCalls(core, page);
  const proto::ClusterStatus status = core.OwnStatus();
  if (status.has_error()) {
    CollectHealth(proto::ClusterStatus::UNAVAILABLE, 1, page);
    return;  // Zeros for the rest would say that all is well.
  }
  CollectHealth(status.health(), status.problems_size(), page);
  CollectCounts(status, page);
  ActivityTable::Totals totals = core.activity().Scrape();
  for (const proto::ClusterStatus::Target& target : status.targets()) {
    if (target.stage() == proto::STAGE_REMOVED || target.stage() == proto::STAGE_DRAINED) continue;
    CollectTarget(target, totals.seen[TargetId(target.info().id())], page);
  }
  for (const auto& [job, load] : totals.jobs) CollectJob(job, load, page);
}

}  // namespace millrace::metad
