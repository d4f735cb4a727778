#include "stored/metrics.h"

#include "absl/strings/str_cat.h"

namespace millrace::stored {

void CollectMetrics(const Service& service, monitoring::Page& page) {
  const Traffic& traffic = service.observations.traffic();
  page.AddGauge("stored_info", "Always 1.", 1,
                {{"target", absl::StrCat(service.identity.target.value())}});
  for (const auto& [name, requests] :
       {std::pair("read", &traffic.reads), std::pair("write", &traffic.writes),
        std::pair("tier_read", &traffic.tier_reads)}) {
    page.AddOperations("stored_request", "requests", requests->Read(), {{"operation", name}});
  }
  page.AddCounter("stored_refused_requests", "Requests that were malformed or not allowed.",
                  traffic.refused.Read());
  page.AddCounter("stored_read_bytes", "Bytes sent to readers.", traffic.read_bytes.Read());
  page.AddCounter("stored_written_bytes", "Bytes stored.", traffic.written_bytes.Read());
  page.AddCounter("stored_cache_hits", "Ranges read from memory.", traffic.cache_hits.Read());
  page.AddCounter("stored_cache_misses", "Ranges read from the drive.",
                  traffic.cache_misses.Read());
  page.AddCounter("stored_drive_errors", "Reads and writes that the drive failed.",
                  traffic.drive_errors.Read());
  page.AddCounter("stored_bad_chunks", "Bad copies that its scrub and its moves have found.",
                  traffic.bad_copies.Read());

  const Space::Usage usage = service.store.usage();
  page.AddGauge("stored_used_bytes", "The room that chunks take.", usage.used_bytes);
  page.AddGauge("stored_capacity_bytes", "That, and what can still be stored.",
                usage.capacity_bytes);
  page.AddGauge("stored_cache_bytes", "The memory that hot chunks take.",
                service.cache.size_bytes());
  page.AddGauge("stored_problems", "Problems of this target that need a person.",
                service.complaints.problems().size());
}

}  // namespace millrace::stored
