// What a mount's endpoint tells.
#pragma once

#include "common/monitoring/endpoint.h"
#include "fuse/request.h"

namespace millrace::fuse {

class MountMetrics final : public monitoring::Subject {
 public:
  // `cache` is null if the mount has none. Both must outlive this.
  MountMetrics(const Mounted& mount, cache::Store* cache) : mount_(mount), cache_(cache) {}

  void Collect(monitoring::Page& page) override;
  absl::Status CheckReady() override;

 private:
  const Mounted& mount_;
  cache::Store* const cache_;
};

}  // namespace millrace::fuse
