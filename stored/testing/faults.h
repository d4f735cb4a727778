// For tests only: a drive in memory and an index log that fail, stall or lose power on cue.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>

#include "absl/status/status.h"
#include "stored/drive/drive.h"

namespace rocksdb {
class Env;
}  // namespace rocksdb

namespace millrace::stored {

enum class Call : uint8_t {
  kCreate,
  kRemove,
  kPreallocate,
  kTruncate,
  kRead,
  kWrite,
  kSync,
  kPunch,
  kReleaseReserve,
  kIndexFile,   // RocksDB creates a file.
  kIndexWrite,  // A failure here loses the commit.
  kIndexSync,   // A failure here does not.
};

// Decides what becomes of each call. Thread-safe.
class Faults {
 public:
  absl::Status Enter(Call call);

  void Fail(Call call, int code, int times = 1);
  void CutPowerAfter(int calls);  // All later calls fail.
  void Clear();

  // Calls wait between Hold and Release. They are counted before they wait.
  void Hold(Call call);
  void Release(Call call);
  int Count(Call call);

 private:
  struct Rule {
    int count = 0;
    bool held = false;
    int code = 0;
    int failures = 0;
  };

  std::mutex mutex_;
  std::condition_variable released_;
  std::map<Call, Rule> rules_;  // Guarded by mutex_.
  int calls_left_ = -1;         // Guarded by mutex_. Negative for no end.
};

// Its write-ahead log keeps nothing that was not synced.
std::unique_ptr<rocksdb::Env> NewFaultyEnv(Faults& faults);

class SimulatedDrive final : public Drive {
 public:
  // Within Create, Sync and Punch.
  enum class Flush : uint8_t { kDirectory, kContainer, kHoles };

  struct File {
    uint64_t size = 0;
    std::map<uint64_t, std::shared_ptr<const std::string>> blocks;  // Null if never written.
  };

  struct Image {
    std::map<ContainerId, File> files;
    std::map<ContainerId, File> durable;
    std::set<ContainerId> durable_names;
  };

  explicit SimulatedDrive(Faults& faults) : faults_(faults) {}

  Image Capture();
  void Restore(Image image);

  // Each change that was not synced survives or not, as the seed decides. With kWorstCut none does.
  void LosePower(uint64_t seed);

  // `step` runs after each change and each flush, with no lock held. Set both while it is idle.
  void OnStep(std::function<void()> step) { step_ = std::move(step); }
  void Ignore(std::optional<Flush> kind) { ignored_ = kind; }

  void SetFreeBytes(uint64_t bytes);
  void FlipByte(ContainerId container, uint64_t offset);
  uint64_t allocated_bytes();

  absl::StatusOr<std::unique_ptr<IoQueue>> OpenQueue() override;
  absl::StatusOr<std::map<ContainerId, uint64_t>> ListSizes() override;
  absl::Status Create(ContainerId container) override;
  absl::Status Remove(ContainerId container) override;
  absl::Status Preallocate(const Location& location) override;
  absl::Status Truncate(ContainerId container, uint64_t size) override;
  absl::Status Sync(ContainerId container) override;
  absl::Status Punch(std::span<const Location> holes) override;
  absl::StatusOr<FileSystem> Measure() override;
  absl::Status HoldReserve() override { return absl::OkStatus(); }
  absl::Status ReleaseReserve() override { return faults_.Enter(Call::kReleaseReserve); }

 private:
  void Change(const std::function<void()>& change);
  absl::Status Use(Call call, ContainerId container, const std::function<void(File&)>& use);
  absl::Status Perform(const Io& io);

  Faults& faults_;
  std::function<void()> step_;
  std::optional<Flush> ignored_;

  std::mutex mutex_;
  std::set<ContainerId> durable_names_;  // Guarded by mutex_.
  std::map<ContainerId, File> files_;    // Guarded by mutex_.
  std::map<ContainerId, File> durable_;  // Guarded by mutex_.
  uint64_t free_bytes_ = 64 * kGiB;      // Guarded by mutex_.
};

}  // namespace millrace::stored
