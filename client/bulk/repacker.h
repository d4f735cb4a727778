// Gives back the space of packs whose files have mostly been deleted.
//
// metad finds such packs but never touches data, so it hands each to one client. That client reads
// what is left, writes it into a new pack, and commits it as a compaction, which metad applies only
// to bytes that nobody has changed meanwhile.
#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

#include "absl/functional/function_ref.h"
#include "client/files/data_path.h"

namespace millrace::client {

// Returns when metad has no more to hand out, or with EINTR once `stop` says so. False if some
// were other users'.
absl::StatusOr<bool> RewriteSparsePacks(const DataPath& path, Context& context,
                                        absl::FunctionRef<bool()> stop);

// Does that in the background. Thread-safe.
class Repacker {
 public:
  explicit Repacker(const DataPath& path) : path_(path) {}
  ~Repacker() { Stop(); }

  // It does nothing until it has been told in whose name to work.
  void Enable(const proto::Credentials& who);

  // metad has said that there is work. It never waits.
  void Wake();

  // Drops the work in hand, which metad will give to another client.
  void Stop();

 private:
  void Run();
  bool Stopping();

  const DataPath& path_;

  std::mutex mutex_;  // Guards all below.
  std::condition_variable changed_;
  proto::Credentials who_;
  bool enabled_ = false;
  bool has_work_ = false;
  bool stopping_ = false;
  std::thread thread_;  // Started by the first Wake.
};

}  // namespace millrace::client
