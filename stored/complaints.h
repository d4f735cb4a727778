// What is wrong with this target, for its log and for `millrace status`.
#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "absl/time/time.h"

namespace millrace::stored {

enum class Topic : uint8_t {
  // Problems, which need a person now.
  kRead,
  kWrite,
  kOrder,
  kPunch,
  kIndex,
  kDamagedRecord,
  kDamagedContainer,
  kMetadWentBack,
  kHung,
  // Warnings.
  kPlainCalls,
  kNoPunching,
};

// Keeps the latest complaint on each topic, and logs at most one a minute. Thread-safe.
class Complaints {
 public:
  void Raise(Topic topic, std::string text);
  void Withdraw(Topic topic);

  std::vector<std::string> problems() const { return Collect(/*warnings=*/false); }
  std::vector<std::string> warnings() const { return Collect(/*warnings=*/true); }

 private:
  struct Entry {
    std::string text;  // Empty once withdrawn.
    absl::Time logged = absl::InfinitePast();
  };

  std::vector<std::string> Collect(bool warnings) const;

  mutable std::mutex mutex_;
  std::map<Topic, Entry> entries_;  // Guarded by mutex_.
};

}  // namespace millrace::stored
