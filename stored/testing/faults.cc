#include "stored/testing/faults.h"

#include <rocksdb/env.h>
#include <rocksdb/file_system.h>

#include <cstring>
#include <random>

#include "common/error.h"
#include "common/power_cut/simulated_disk.h"
#include "stored/drive/thread_queue.h"

namespace millrace::stored {
namespace {

using rocksdb::IODebugContext;
using rocksdb::IOOptions;
using rocksdb::IOStatus;

IOStatus Enter(Faults& faults, Call call) {
  const int code = ErrnoOf(faults.Enter(call));
  if (code == 0) return IOStatus::OK();
  return code == ENOSPC ? IOStatus::NoSpace("injected") : IOStatus::IOError("injected");
}

class FaultyLog final : public rocksdb::FSWritableFileOwnerWrapper {
 public:
  FaultyLog(std::unique_ptr<FSWritableFile> file, Faults& faults)
      : FSWritableFileOwnerWrapper(std::move(file)), faults_(faults) {}

  using FSWritableFileOwnerWrapper::Append;
  IOStatus Append(const rocksdb::Slice& data, const IOOptions& /*options*/,
                  IODebugContext* /*context*/) override {
    unsynced_ += data.ToStringView();
    return IOStatus::OK();
  }

  IOStatus Sync(const IOOptions& options, IODebugContext* context) override {
    IOStatus status = Enter(faults_, Call::kIndexWrite);
    if (status.ok()) status = target()->Append(std::exchange(unsynced_, {}), options, context);
    return status.ok() ? Enter(faults_, Call::kIndexSync) : status;
  }

 private:
  Faults& faults_;
  std::string unsynced_;
};

class FaultyFileSystem final : public rocksdb::FileSystemWrapper {
 public:
  explicit FaultyFileSystem(Faults& faults) : FileSystemWrapper(Default()), faults_(faults) {}

  const char* Name() const override { return "FaultyFileSystem"; }

  IOStatus NewWritableFile(const std::string& name, const rocksdb::FileOptions& options,
                           std::unique_ptr<rocksdb::FSWritableFile>* file,
                           IODebugContext* context) override {
    IOStatus status = Enter(faults_, Call::kIndexFile);
    if (status.ok()) status = target()->NewWritableFile(name, options, file, context);
    if (status.ok() && name.ends_with(".log")) {
      *file = std::make_unique<FaultyLog>(std::move(*file), faults_);
    }
    return status;
  }

 private:
  Faults& faults_;
};

std::set<ContainerId> NamesOf(const std::map<ContainerId, SimulatedDrive::File>& files) {
  std::set<ContainerId> names;
  for (const auto& [container, file] : files) names.insert(container);
  return names;
}

void EraseBlocks(SimulatedDrive::File& file, std::span<const Location> holes) {
  for (const Location& hole : holes) {
    file.blocks.erase(file.blocks.lower_bound(hole.offset), file.blocks.lower_bound(hole.end()));
  }
}

}  // namespace

absl::Status Faults::Enter(Call call) {
  std::unique_lock lock(mutex_);
  Rule& rule = rules_[call];
  ++rule.count;
  released_.wait(lock, [&] { return !rule.held; });
  if (calls_left_ == 0) return Error(EIO, "the power is cut");
  if (calls_left_ > 0) --calls_left_;
  if (rule.failures == 0) return absl::OkStatus();
  --rule.failures;
  return Error(rule.code);
}

void Faults::Fail(Call call, int code, int times) {
  const std::scoped_lock lock(mutex_);
  rules_[call].code = code;
  rules_[call].failures = times;
}

void Faults::CutPowerAfter(int calls) {
  const std::scoped_lock lock(mutex_);
  calls_left_ = calls;
}

void Faults::Clear() {
  const std::scoped_lock lock(mutex_);
  calls_left_ = -1;
  for (auto& [call, rule] : rules_) rule = {.count = rule.count};
  released_.notify_all();
}

void Faults::Hold(Call call) {
  const std::scoped_lock lock(mutex_);
  rules_[call].held = true;
}

void Faults::Release(Call call) {
  const std::scoped_lock lock(mutex_);
  rules_[call].held = false;
  released_.notify_all();
}

int Faults::Count(Call call) {
  const std::scoped_lock lock(mutex_);
  return rules_[call].count;
}

std::unique_ptr<rocksdb::Env> NewFaultyEnv(Faults& faults) {
  return rocksdb::NewCompositeEnv(std::make_shared<FaultyFileSystem>(faults));
}

SimulatedDrive::Image SimulatedDrive::Capture() {
  const std::scoped_lock lock(mutex_);
  return {.files = files_, .durable = durable_, .durable_names = durable_names_};
}

void SimulatedDrive::Restore(Image image) {
  const std::scoped_lock lock(mutex_);
  files_ = std::move(image.files);
  durable_ = std::move(image.durable);
  durable_names_ = std::move(image.durable_names);
}

void SimulatedDrive::LosePower(uint64_t seed) {
  std::mt19937_64 random(seed);
  const auto survives = [&] { return seed != kWorstCut && random() % 2 == 0; };
  const std::scoped_lock lock(mutex_);
  for (const auto& [container, file] : files_) {
    File& kept = durable_[container];
    if (survives()) kept.size = file.size;
    std::erase_if(kept.blocks, [&](const auto& block) {
      return !file.blocks.contains(block.first) && survives();
    });
    for (const auto& [offset, block] : file.blocks) {
      if (survives()) kept.blocks[offset] = block;
    }
    kept.blocks.erase(kept.blocks.lower_bound(kept.size), kept.blocks.end());
  }
  std::erase_if(durable_, [&](const auto& file) {
    return !(survives() ? files_.contains(file.first) : durable_names_.contains(file.first));
  });
  files_ = durable_;
  durable_names_ = NamesOf(files_);
}

void SimulatedDrive::SetFreeBytes(uint64_t bytes) {
  const std::scoped_lock lock(mutex_);
  free_bytes_ = bytes;
}

void SimulatedDrive::FlipByte(ContainerId container, uint64_t offset) {
  const std::scoped_lock lock(mutex_);
  auto& block = files_.at(container).blocks.at(RoundDown(offset, kBlockSize));
  std::string bytes = *block;
  bytes[offset % kBlockSize] ^= 1;
  block = std::make_shared<std::string>(std::move(bytes));
}

uint64_t SimulatedDrive::allocated_bytes() {
  const std::scoped_lock lock(mutex_);
  uint64_t bytes = 0;
  for (const auto& [container, file] : files_) bytes += file.blocks.size() * kBlockSize;
  return bytes;
}

void SimulatedDrive::Change(const std::function<void()>& change) {
  {
    const std::scoped_lock lock(mutex_);
    change();
  }
  if (step_) step_();
}

absl::Status SimulatedDrive::Use(Call call, ContainerId container,
                                 const std::function<void(File&)>& use) {
  RETURN_IF_ERROR(faults_.Enter(call));
  {
    const std::scoped_lock lock(mutex_);
    const auto found = files_.find(container);
    if (found == files_.end()) return Error(ENOENT);
    use(found->second);
  }
  if (step_ && call != Call::kRead) step_();
  return absl::OkStatus();
}

absl::Status SimulatedDrive::Perform(const Io& io) {
  const bool read = io.kind == Io::Kind::kRead;
  uint64_t offset = io.location.offset;
  RETURN_IF_ERROR(Use(read ? Call::kRead : Call::kWrite, io.location.container, [&](File& file) {
    if (!read) file.size = std::max(file.size, io.location.end());
    for (const iovec& run : io.memory) {
      for (size_t at = 0; at < run.iov_len && offset < file.size; at += kBlockSize) {
        char* bytes = static_cast<char*>(run.iov_base) + at;
        const auto found = file.blocks.find(offset);
        if (!read) {
          file.blocks[offset] = std::make_shared<std::string>(bytes, kBlockSize);
        } else if (found != file.blocks.end() && found->second) {
          found->second->copy(bytes, kBlockSize);
        } else {
          std::memset(bytes, 0, kBlockSize);
        }
        offset += kBlockSize;
      }
    }
  }));
  return io.Outcome(static_cast<int64_t>(offset - io.location.offset));
}

absl::StatusOr<std::unique_ptr<IoQueue>> SimulatedDrive::OpenQueue() {
  return OpenThreadQueue([this](const Io& io) { return Perform(io); });
}

absl::StatusOr<std::map<ContainerId, uint64_t>> SimulatedDrive::ListSizes() {
  const std::scoped_lock lock(mutex_);
  std::map<ContainerId, uint64_t> sizes;
  for (const auto& [container, file] : files_) sizes[container] = file.size;
  return sizes;
}

absl::Status SimulatedDrive::Create(ContainerId container) {
  RETURN_IF_ERROR(faults_.Enter(Call::kCreate));
  bool is_new = false;
  Change([&] {
    is_new = files_.try_emplace(container).second;
    if (is_new) durable_[container] = {};
  });
  if (!is_new) return Error(EEXIST);
  if (ignored_ != Flush::kDirectory) Change([&] { durable_names_ = NamesOf(files_); });
  return absl::OkStatus();
}

absl::Status SimulatedDrive::Remove(ContainerId container) {
  return Use(Call::kRemove, container, [&](File& /*file*/) { files_.erase(container); });
}

absl::Status SimulatedDrive::Preallocate(const Location& location) {
  return Use(Call::kPreallocate, location.container, [&](File& file) {
    for (uint64_t at = location.offset; at < location.end(); at += kBlockSize) {
      file.blocks.try_emplace(at);
    }
    file.size = std::max(file.size, location.end());
  });
}

absl::Status SimulatedDrive::Truncate(ContainerId container, uint64_t size) {
  return Use(Call::kTruncate, container, [&](File& file) {
    file.blocks.erase(file.blocks.lower_bound(size), file.blocks.end());
    file.size = size;
  });
}

absl::Status SimulatedDrive::Sync(ContainerId container) {
  return Use(Call::kSync, container, [&](File& file) {
    if (ignored_ != Flush::kContainer) durable_[container] = file;
  });
}

absl::Status SimulatedDrive::Punch(std::span<const Location> holes) {
  const ContainerId container = holes.front().container;
  RETURN_IF_ERROR(Use(Call::kPunch, container, [&](File& file) { EraseBlocks(file, holes); }));
  if (ignored_ != Flush::kHoles) Change([&] { EraseBlocks(durable_[container], holes); });
  return absl::OkStatus();
}

absl::StatusOr<Drive::FileSystem> SimulatedDrive::Measure() {
  const std::scoped_lock lock(mutex_);
  return FileSystem{.total_bytes = 128 * kGiB, .free_bytes = free_bytes_};
}

}  // namespace millrace::stored
