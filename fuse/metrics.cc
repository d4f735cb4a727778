#include "fuse/metrics.h"

#include <array>

namespace millrace::fuse {

void MountMetrics::Collect(monitoring::Page& page) {
  constexpr std::array<const char*, kOperationKinds> kNames = {"metadata", "read", "write", "flush",
                                                               "sync",     "lock", "cache"};
  for (size_t kind = 0; kind < kNames.size(); ++kind) {
    page.AddOperations("mount_request", "requests of the kernel", mount_.requests[kind].Read(),
                       {{"operation", kNames[kind]}});
  }
  page.AddCounter("mount_read_bytes", "Bytes given to the kernel.", mount_.read_bytes.Read());
  page.AddCounter("mount_written_bytes", "Bytes taken from it.", mount_.written_bytes.Read());

  const auto add_cache = [&](const char* cache, uint64_t hits, uint64_t misses) {
    page.AddCounter("mount_cache_hits", "Look-ups that a cache answered.", hits,
                    {{"cache", cache}});
    page.AddCounter("mount_cache_misses", "Look-ups that it did not.", misses, {{"cache", cache}});
  };
  const client::Metadata& metadata = mount_.files->data_path().metadata;
  add_cache("metadata", metadata.cache_hits(), metadata.cache_misses());
  if (cache_ == nullptr) return;
  const cache::Store::Stats stats = cache_->stats();
  add_cache("data", stats.hits, stats.misses);
  page.AddGauge("mount_cache_used_bytes", "What the node's cache holds.", stats.used_bytes);
  page.AddGauge("mount_cache_capacity_bytes", "What it may hold.", stats.capacity_bytes);
}

absl::Status MountMetrics::CheckReady() {
  return mount_.files->data_path().metadata.session().CheckConnected();
}

}  // namespace millrace::fuse
