// For tests only: one directory of append-only files, in memory, that knows what has been flushed.
//
// A power cut treats each file's unflushed tail on its own: it is kept, dropped, cut at any byte,
// or zeros from any byte on, as when the size reached the drive before the data. Unflushed
// creations, renames and removals survive up to some point, as on a journalling file system.
// Flushing a file does not flush its name.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace millrace {

// The seed of the cut that loses all that it may.
inline constexpr uint64_t kWorstCut = 0;

// Thread-safe.
class SimulatedDisk {
 public:
  using FileId = size_t;
  using Names = std::map<std::string, FileId>;

  enum class Flush : uint8_t { kLog, kTable, kManifest, kOtherFile, kDirectory };

  struct File {
    std::shared_ptr<std::string> bytes;  // Shared with images, so it is only ever appended to.
    size_t size = 0;
    size_t flushed = 0;
  };

  // Cheap to copy.
  struct Image {
    std::vector<File> files;
    std::vector<Names> names = {{}};  // As last flushed, and then after each change.
  };

  Image Capture() const;

  // No file may be open. Without LosePower, this is what a killed process leaves.
  void Restore(Image image);
  void LosePower(uint64_t seed);

  // `step` runs after each change and each flush, with no lock held. Set it while nothing is open.
  void OnStep(std::function<void()> step) { step_ = std::move(step); }

  // Flushes of this kind succeed and do nothing.
  void Ignore(std::optional<Flush> kind);
  void FlushEverything();

  std::optional<FileId> Find(const std::string& name) const;
  std::vector<std::string> List() const;
  size_t SizeOf(FileId file) const;
  size_t Read(FileId file, size_t offset, size_t size, char* into) const;

  FileId Create(const std::string& name);
  [[nodiscard]] bool Rename(const std::string& from, const std::string& to);
  [[nodiscard]] bool Remove(const std::string& name);
  void Append(FileId file, std::string_view bytes);
  void Truncate(FileId file, size_t size);
  void FlushFile(FileId file, Flush kind);
  void FlushDirectory();

 private:
  void Change(const std::function<void()>& change);
  Names& ChangeNames();

  std::function<void()> step_;
  mutable std::mutex mutex_;
  Image image_;                   // Guarded by mutex_.
  std::optional<Flush> ignored_;  // Guarded by mutex_.
};

}  // namespace millrace
