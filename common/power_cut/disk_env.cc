#include "common/power_cut/disk_env.h"

#include <rocksdb/file_system.h>

namespace millrace {
namespace {

using rocksdb::FileOptions;
using rocksdb::IOOptions;
using rocksdb::IOStatus;
using rocksdb::Slice;
using Debug = rocksdb::IODebugContext;
using FileId = SimulatedDisk::FileId;
using Path = const std::string&;

std::string NameOf(Path path) { return path.substr(path.rfind('/') + 1); }

IOStatus FoundIf(bool found) { return found ? IOStatus::OK() : IOStatus::PathNotFound(); }

SimulatedDisk::Flush KindOf(Path path) {
  using enum SimulatedDisk::Flush;
  if (path.ends_with(".log")) return kLog;
  if (path.ends_with(".sst")) return kTable;
  return NameOf(path).starts_with("MANIFEST") ? kManifest : kOtherFile;
}

class DiskReader final : public rocksdb::FSSequentialFile, public rocksdb::FSRandomAccessFile {
 public:
  DiskReader(SimulatedDisk& disk, FileId file) : disk_(disk), file_(file) {}

  IOStatus Read(uint64_t offset, size_t size, const IOOptions&, Slice* result, char* scratch,
                Debug*) const override {
    *result = {scratch, disk_.Read(file_, offset, size, scratch)};
    return IOStatus::OK();
  }
  IOStatus Read(size_t size, const IOOptions&, Slice* result, char* scratch, Debug*) override {
    *result = {scratch, disk_.Read(file_, offset_, size, scratch)};
    return Skip(result->size());
  }
  IOStatus Skip(uint64_t size) override {
    offset_ += size;
    return IOStatus::OK();
  }
  IOStatus GetFileSize(uint64_t* size) override {
    *size = disk_.SizeOf(file_);
    return IOStatus::OK();
  }

 private:
  SimulatedDisk& disk_;
  const FileId file_;
  size_t offset_ = 0;
};

class DiskWriter final : public rocksdb::FSWritableFile {
 public:
  DiskWriter(SimulatedDisk& disk, FileId file, SimulatedDisk::Flush kind)
      : disk_(disk), file_(file), kind_(kind) {}

  using FSWritableFile::Append;
  IOStatus Append(const Slice& data, const IOOptions&, Debug*) override {
    disk_.Append(file_, data.ToStringView());
    return IOStatus::OK();
  }
  IOStatus Truncate(uint64_t size, const IOOptions&, Debug*) override {
    disk_.Truncate(file_, size);
    return IOStatus::OK();
  }
  IOStatus Sync(const IOOptions&, Debug*) override {
    disk_.FlushFile(file_, kind_);
    return IOStatus::OK();
  }
  // These two only hand bytes to the kernel.
  IOStatus Flush(const IOOptions&, Debug*) override { return IOStatus::OK(); }
  IOStatus Close(const IOOptions&, Debug*) override { return IOStatus::OK(); }

  bool IsSyncThreadSafe() const override { return true; }
  uint64_t GetFileSize(const IOOptions&, Debug*) override { return disk_.SizeOf(file_); }

 private:
  SimulatedDisk& disk_;
  const FileId file_;
  const SimulatedDisk::Flush kind_;
};

class DiskDirectory final : public rocksdb::FSDirectory {
 public:
  explicit DiskDirectory(SimulatedDisk& disk) : disk_(disk) {}

  IOStatus Fsync(const IOOptions&, Debug*) override {
    disk_.FlushDirectory();
    return IOStatus::OK();
  }
  IOStatus Close(const IOOptions&, Debug*) override { return IOStatus::OK(); }

 private:
  SimulatedDisk& disk_;
};

class SilentLogger final : public rocksdb::Logger {
 public:
  using Logger::Logv;
  void Logv(const char*, va_list) override {}
  size_t GetLogFileSize() const override { return 0; }
};

class DiskFileSystem final : public rocksdb::FileSystem {
 public:
  explicit DiskFileSystem(SimulatedDisk& disk) : disk_(disk) {}

  const char* Name() const override { return "DiskFileSystem"; }
  void SupportedOps(int64_t& operations) override { operations = 0; }

  IOStatus NewSequentialFile(Path path, const FileOptions&,
                             std::unique_ptr<rocksdb::FSSequentialFile>* file, Debug*) override {
    return Use(path, [&](FileId id) { *file = std::make_unique<DiskReader>(disk_, id); });
  }
  IOStatus NewRandomAccessFile(Path path, const FileOptions&,
                               std::unique_ptr<rocksdb::FSRandomAccessFile>* file,
                               Debug*) override {
    return Use(path, [&](FileId id) { *file = std::make_unique<DiskReader>(disk_, id); });
  }
  IOStatus NewWritableFile(Path path, const FileOptions& options,
                           std::unique_ptr<rocksdb::FSWritableFile>* file, Debug* debug) override {
    disk_.Create(NameOf(path));
    return ReopenWritableFile(path, options, file, debug);
  }
  IOStatus ReopenWritableFile(Path path, const FileOptions&,
                              std::unique_ptr<rocksdb::FSWritableFile>* file, Debug*) override {
    return Use(path,
               [&](FileId id) { *file = std::make_unique<DiskWriter>(disk_, id, KindOf(path)); });
  }
  IOStatus NewDirectory(Path, const IOOptions&, std::unique_ptr<rocksdb::FSDirectory>* directory,
                        Debug*) override {
    *directory = std::make_unique<DiskDirectory>(disk_);
    return IOStatus::OK();
  }
  IOStatus NewLogger(Path, const IOOptions&, std::shared_ptr<rocksdb::Logger>* logger,
                     Debug*) override {
    *logger = std::make_shared<SilentLogger>();
    return IOStatus::OK();
  }

  IOStatus FileExists(Path path, const IOOptions&, Debug*) override {
    return disk_.Find(NameOf(path)) ? IOStatus::OK() : IOStatus::NotFound();
  }
  IOStatus GetChildren(Path, const IOOptions&, std::vector<std::string>* names, Debug*) override {
    *names = disk_.List();
    return IOStatus::OK();
  }
  IOStatus GetFileSize(Path path, const IOOptions&, uint64_t* size, Debug*) override {
    return Use(path, [&](FileId id) { *size = disk_.SizeOf(id); });
  }
  IOStatus GetFileModificationTime(Path path, const IOOptions&, uint64_t* time, Debug*) override {
    return Use(path, [&](FileId) { *time = 0; });
  }
  IOStatus IsDirectory(Path path, const IOOptions&, bool* is_directory, Debug*) override {
    *is_directory = !disk_.Find(NameOf(path));
    return IOStatus::OK();
  }
  IOStatus GetAbsolutePath(Path path, const IOOptions&, std::string* absolute, Debug*) override {
    *absolute = path;
    return IOStatus::OK();
  }
  IOStatus DeleteFile(Path path, const IOOptions&, Debug*) override {
    return FoundIf(disk_.Remove(NameOf(path)));
  }
  IOStatus RenameFile(Path from, Path to, const IOOptions&, Debug*) override {
    return FoundIf(disk_.Rename(NameOf(from), NameOf(to)));
  }

  IOStatus LockFile(Path, const IOOptions&, rocksdb::FileLock** lock, Debug*) override {
    *lock = &lock_;
    return IOStatus::OK();
  }
  IOStatus UnlockFile(rocksdb::FileLock*, const IOOptions&, Debug*) override { return {}; }
  IOStatus CreateDir(Path, const IOOptions&, Debug*) override { return {}; }
  IOStatus CreateDirIfMissing(Path, const IOOptions&, Debug*) override { return {}; }
  IOStatus DeleteDir(Path, const IOOptions&, Debug*) override { return IOStatus::NotSupported(); }
  IOStatus GetTestDirectory(const IOOptions&, std::string*, Debug*) override {
    return IOStatus::NotSupported();
  }

 private:
  IOStatus Use(Path path, const std::function<void(FileId)>& use) {
    const std::optional<FileId> file = disk_.Find(NameOf(path));
    if (file) use(*file);
    return FoundIf(file.has_value());
  }

  SimulatedDisk& disk_;
  rocksdb::FileLock lock_;
};

}  // namespace

std::unique_ptr<rocksdb::Env> NewDiskEnv(SimulatedDisk& disk) {
  return rocksdb::NewCompositeEnv(std::make_shared<DiskFileSystem>(disk));
}

}  // namespace millrace
