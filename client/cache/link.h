// The side of protocol.h that a process other than the mount has.
//
// A few threads each carry one question at a time, so that reads stay ahead of their reader.
// Whatever the mount does not serve, for whichever reason, the process fetches for itself.
#pragma once

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "client/cache/protocol.h"
#include "client/cache/stored_read.h"
#include "common/unique_fd.h"

namespace millrace::cache {

// Thread-safe.
class Link final : public NodeCache {
 public:
  // `directory` is any of the mount's. It keeps the mount busy only while it reads.
  Link(std::string_view directory, std::string_view cluster);
  ~Link() override;

  std::shared_ptr<StoredRead> Start(blob::Targets& targets, std::span<const blob::Range> ranges,
                                    int attempt) override;

  // From now on the cache makes room for what is read.
  absl::Status BeginWarming();
  // Why something that was read since then is not in the cache: the mount's errno, or EAGAIN if it
  // was not served.
  absl::Status Shortfall() const;

 private:
  class Read;
  struct Batch;

  void Work();
  void Carry(Batch& batch, UniqueFd& channel);
  absl::Status Converse(Exchange& exchange, UniqueFd& channel) const;

  const std::string path_;
  const uint64_t cluster_;

  mutable std::mutex mutex_;  // Guards all below.
  std::condition_variable changed_;
  std::deque<std::weak_ptr<Batch>> queue_;  // Readers bound it, by what they read ahead.
  std::vector<std::thread> workers_;
  size_t idle_workers_ = 0;
  bool stopping_ = false;
  absl::Time shunned_until_ = absl::InfinitePast();
  int64_t warming_since_ = 0;
  absl::Status shortfall_;
};

}  // namespace millrace::cache
