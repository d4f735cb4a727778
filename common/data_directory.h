// A daemon's directory: whose it is, which format it has, and that only one daemon is in it.
#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "common/unique_fd.h"

namespace millrace {

class DataDirectory {
 public:
  struct Options {
    std::filesystem::path path;
    std::string role;  // "metad" or "stored".
    int format = 1;    // The newest that this build reads, and the one that it writes.

    // The cluster that it must belong to. If this is empty, any will do, and formatting makes one.
    std::string cluster;

    // If set, a missing or empty directory is formatted: this fills it, and only then is it marked
    // as whole. After a crash in between, it is called again on an emptied directory.
    std::function<absl::Status()> initialize;
  };

  // Locks the directory for as long as the result lives. A refusal changes nothing.
  static absl::StatusOr<DataDirectory> Open(const Options& options);

  // Whether some daemon has formatted it. Takes no lock.
  static absl::StatusOr<bool> IsFormatted(const std::filesystem::path& path);

  const std::string& cluster() const { return cluster_; }
  const std::string& id() const { return id_; }  // Chosen at random when it was formatted.

 private:
  UniqueFd lock_;
  std::string cluster_;
  std::string id_;
};

}  // namespace millrace
