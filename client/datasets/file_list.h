// The files of a dataset, by number.
//
// Which files they are is plain data, which any client of the cluster can take up. For a snapshot
// that is little more than a range of its manifest.
#pragma once

#include <clocale>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "client/file_system.h"
#include "proto/datasets.pb.h"

namespace millrace::client {

// Patterns as for Dataset. Whatever the locale is, they match bytes. It belongs to one thread.
class PathFilter {
 public:
  explicit PathFilter(const std::vector<std::string>& patterns);
  PathFilter(const PathFilter&) = delete;
  PathFilter& operator=(const PathFilter&) = delete;
  ~PathFilter();

  bool takes_all() const { return patterns_.empty(); }
  bool needs_directories() const;
  bool Takes(const std::string& path) const;

 private:
  const std::vector<std::string>& patterns_;
  const locale_t bytewise_;
};

// Thread-safe. It must not outlive its FileSystem.
class FileList {
 public:
  using Record = std::shared_ptr<const proto::FileList>;

  static absl::StatusOr<Record> Find(FileSystem& files, Context& context, std::string_view path,
                                     const std::vector<std::string>& include);
  static absl::StatusOr<std::unique_ptr<FileList>> Open(FileSystem& files, Context& context,
                                                        Record record);
  virtual ~FileList() = default;

  const Record& record() const { return record_; }

  virtual uint64_t size() const = 0;
  virtual uint64_t Fingerprint() const = 0;  // Of which files they are, and their sizes.
  virtual uint64_t Version() const = 0;      // Of their contents too.
  virtual absl::StatusOr<std::string> PathOf(uint64_t file) const = 0;
  virtual absl::StatusOr<uint64_t> SizeOf(uint64_t file) const = 0;  // When it was listed.
  virtual bool IsAsListed(uint64_t file, const Node& node) const = 0;

  // The file as it is now, with the extents at `offset`. `again` is as for a Finder.
  virtual absl::StatusOr<NodePtr> NodeAt(Context& context, uint64_t file, uint64_t offset,
                                         bool again) const = 0;

  // Puts the file's whole path in front of an error.
  absl::Status About(uint64_t file, const absl::Status& status) const;

 protected:
  explicit FileList(Record record) : record_(std::move(record)) {}

  // Nodes whose extents are dear to fetch or decode again. It forgets them all when it is full.
  class KeptNodes {
   public:
    std::vector<NodePtr> Find(uint64_t file);
    void Put(uint64_t file, std::vector<NodePtr> nodes);

   private:
    std::mutex mutex_;
    absl::flat_hash_map<uint64_t, std::vector<NodePtr>> nodes_;  // Guarded by mutex_.
    size_t memory_ = 0;                                          // Guarded by mutex_.
  };
  mutable KeptNodes kept_;

 private:
  const Record record_;
};

// The two kinds. `top` leads to a directory, or to a regular file that is then the only one.
struct Place;
absl::Status ListFrozenFiles(FileSystem& files, Context& context, const Place& top,
                             const PathFilter& filter, proto::FileList& list);
absl::Status ListLiveFiles(FileSystem& files, Context& context, const Place& top,
                           const PathFilter& filter, proto::FileList& list);
absl::StatusOr<std::unique_ptr<FileList>> OpenFrozenFiles(FileSystem& files, Context& context,
                                                          FileList::Record record);
absl::StatusOr<std::unique_ptr<FileList>> OpenLiveFiles(FileSystem& files, FileList::Record record);

}  // namespace millrace::client
