// Fetches ranges of offloaded blobs from S3 for whoever asks, and verifies them.
//
// It has threads of its own, since the fabric's must not wait. Every call is answered by a
// deadline, whatever S3 does, so that a silent S3 does not make the target look dead. Calls hold a
// bounded part of the fabric's memory, so that they never keep out those for the drive.
#pragma once

#include <condition_variable>
#include <cstddef>
#include <deque>
#include <list>
#include <memory>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/time/time.h"
#include "proto/chunks.pb.h"
#include "stored/tier/buckets.h"
#include "stored/tier/read_log.h"

namespace millrace::stored {

// Thread-safe.
class Gateway {
 public:
  // It runs once, on any thread, and possibly inside Serve. Nothing is written after it.
  using Done = absl::AnyInvocable<void(proto::ChunkReply) &&>;

  static constexpr size_t kMaxPendingBytes = size_t{96} << 20;

  // Callers give up on a target after 16 s.
  Gateway(Buckets& buckets, ReadLog& log, absl::Duration deadline = absl::Seconds(12))
      : buckets_(buckets), log_(log), deadline_(deadline) {}
  ~Gateway() { Stop(); }

  // `request` is a ReadTier or a SearchTier, and has been checked. Ranges go into `into` as they
  // are to lie in the caller's buffer.
  void Serve(std::shared_ptr<const proto::ChunkRequest> request, std::span<char> into, Done done);

  // Answers the calls under way, and all later ones, with EAGAIN.
  void Stop();

 private:
  struct Call;
  // One request to S3.
  struct Job {
    std::shared_ptr<Call> call;
    std::vector<int> ranges;  // They lie close together in one object, in this order.
  };

  std::vector<Job> Plan(const std::shared_ptr<Call>& call) const;
  void Work();
  void KeepDeadlines();
  void LookAfter(const std::shared_ptr<Call>& call);
  void Fetch(Call& call, std::span<const int> ranges);
  absl::Status Search(const proto::SearchTier& search, proto::ChunkReply& found);
  void Finish(const std::shared_ptr<Call>& call, std::string_view why_unfinished);

  Buckets& buckets_;
  ReadLog& log_;
  const absl::Duration deadline_;

  std::mutex mutex_;  // Guards all below.
  std::condition_variable has_jobs_;
  std::condition_variable has_calls_;
  std::list<std::shared_ptr<Call>> calls_;  // Oldest first.
  std::deque<Job> jobs_;
  size_t pending_bytes_ = 0;
  bool stopping_ = false;
  std::vector<std::jthread> threads_;  // They start with the first call.
};

}  // namespace millrace::stored
