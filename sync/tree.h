// What the engine needs of a source or a destination.
//
// Everything is named by an open directory and one name in it, never by a path, so a symbolic link
// cannot lead anywhere. Every call waits for its result: the engine's threads supply the overlap.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "client/own_credentials.h"
#include "common/error.h"
#include "sync/entry.h"

namespace millrace::sync {

// With hexadecimal digits after it, this names a file of a run that has not finished. The next run
// removes it.
inline constexpr std::string_view kTemporaryPrefix = ".millrace-sync-";

// What a directory holds beside other directories.
struct Summary {
  bool operator==(const Summary&) const = default;

  uint64_t files = 0;
  uint64_t fingerprint = 0;
};

// Each kind of tree has its own kind.
struct Directory {
  virtual ~Directory() = default;

  Entry self;                      // Described, as of its opening.
  std::optional<Summary> summary;  // If the tree knows it without describing each file.
};
using DirectoryPtr = std::unique_ptr<Directory>;

// Where the first name of a file with several went.
struct FirstName {
  std::string path;  // From the destination's root.
  Identity identity;
};

// Anything but a directory, on its way.
struct Copy {
  const Directory* from = nullptr;
  const Directory* to = nullptr;
  Entry entry;                       // Reading it may describe it.
  std::optional<FirstName> link_to;  // It is only a further name.
  absl::Status result;
  Identity made;
};

// Takes a file's bytes in order. Gaps are holes.
using Sink = absl::FunctionRef<absl::Status(uint64_t offset, std::span<const char> bytes)>;
using Reader = absl::FunctionRef<absl::Status(Copy&, Sink)>;
using PageSink = absl::FunctionRef<absl::Status(std::vector<Entry>)>;

// For a file that is no longer what its entry says.
inline absl::Status ChangedWhileRead() {
  return Error(EAGAIN, "it changed while it was being read");
}

// Thread-safe. Errors need not name the file, since the engine does.
class Tree {
 public:
  struct Traits {
    int threads = 8;
    size_t batch_files = 1024;
    // Otherwise it has no hard links or extended attributes, and takes any owner from anybody. Its
    // listings have sizes and times of upload, describing costs a request, and reading describes.
    bool posix = true;
    bool local = false;  // Its identities are this machine's, and it makes temporary names.
    bool packs = false;  // A batch's files share a blob.
  };

  virtual ~Tree() = default;
  virtual Traits traits() const { return {}; }
  // Whose rights it is changed with. A token may make that somebody else than this process's user.
  virtual proto::Credentials user() const { return client::OwnCredentials({}); }

  // Ends in a slash. One tree lies inside another if its address begins with the other's.
  virtual absl::StatusOr<std::string> Address() = 0;

  // ENOENT if it is missing.
  virtual absl::StatusOr<DirectoryPtr> OpenRoot() = 0;
  virtual absl::StatusOr<DirectoryPtr> Open(const Directory& parent, const Entry& entry) = 0;
  virtual absl::Status List(const Directory& directory, PageSink sink) = 0;
  // If it is described already, this looks again.
  virtual absl::Status Describe(const Directory& directory, Entry& entry) = 0;

  // --- As a source ---

  // These are about to be read.
  virtual void Prefetch(std::span<Copy> /*copies*/) {}
  // EAGAIN if the file is no longer what the entry says.
  virtual absl::Status Read(const Directory& directory, Entry& entry, Sink sink) = 0;

  // --- As a destination ---

  virtual absl::StatusOr<DirectoryPtr> MakeRoot() = 0;
  virtual absl::StatusOr<DirectoryPtr> MakeDirectory(const Directory& parent,
                                                     const std::string& name, uint32_t mode) = 0;
  // Each appears whole or not at all, and replaces anything but a directory.
  virtual void Put(std::span<Copy> copies, Reader read) = 0;
  // EXDEV if that takes a new copy.
  virtual absl::Status Update(const Directory& directory, const Entry& wanted,
                              const Entry& old) = 0;
  // `summary` is that of the files which it has been given.
  virtual absl::Status UpdateDirectory(const Directory& directory, const Entry& wanted,
                                       std::optional<Summary> summary) = 0;
  // A directory must be empty.
  virtual absl::Status Remove(const Directory& directory, const Entry& entry) = 0;
  // Makes all changes durable. If files were deleted or replaced, there may be space to win back.
  virtual absl::Status Finish(uint64_t dropped_files) = 0;
};

}  // namespace millrace::sync
