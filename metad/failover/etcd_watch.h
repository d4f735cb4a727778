// Notices members of etcd that have failed while the others still make a quorum.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "metad/failover/etcd.h"

namespace millrace::metad {

// Thread-safe.
class EtcdWatch {
 public:
  // With one URL it has nothing to watch: that failing is the journal failing.
  static absl::StatusOr<std::unique_ptr<EtcdWatch>> Start(const EtcdConfig& config);

  std::vector<std::string> FailedUrls() const;

 private:
  struct Member {
    std::string url;
    std::unique_ptr<Etcd> line;
    int failures = 0;  // Guarded by mutex_. In a row.
  };

  void Probe(const std::stop_token& stop);

  mutable std::mutex mutex_;
  std::vector<Member> members_;
  std::jthread thread_;
};

}  // namespace millrace::metad
