// Which metad a client tries next, and for how long. Standbys hang up at once, so going round finds
// the leader, and only a metad that is frozen or cut off takes time.
#pragma once

#include <algorithm>
#include <string_view>
#include <vector>

#include "absl/time/time.h"
#include "common/host_port.h"

namespace millrace::client {

class Rotation {
 public:
  explicit Rotation(std::vector<HostPort> metads) : metads_(std::move(metads)) {}

  const HostPort& current() const { return metads_[current_]; }

  // A stream that is silent for this long is given up. It grows with each that was, in case the
  // leader is only slow.
  absl::Duration patience() const {
    return metads_.size() == 1 ? kLongest : std::min(kShortest + timeouts_ * kStep, kLongest);
  }
  void NoteTimeout() { timeouts_ += patience() < kLongest ? 1 : 0; }
  void NoteRenewal() { timeouts_ -= timeouts_ > 0 ? 1 : 0; }

  // Gives whether all have now failed in a row, which calls for a pause.
  bool Advance() {
    current_ = (current_ + 1) % metads_.size();
    return ++failures_ % metads_.size() == 0;
  }
  void NoteWelcome() { failures_ = 0; }

  // Of a metad that the cluster may have gained.
  void Learn(std::string_view address) {
    const absl::StatusOr<HostPort> metad = HostPort::Parse(address);
    if (metad.ok() && std::ranges::count(metads_, address, &HostPort::ToString) == 0) {
      metads_.push_back(*metad);
    }
  }

 private:
  static constexpr absl::Duration kShortest = absl::Milliseconds(2500);
  static constexpr absl::Duration kStep = absl::Milliseconds(500);
  static constexpr absl::Duration kLongest = absl::Seconds(10);

  std::vector<HostPort> metads_;  // Never empty.
  size_t current_ = 0;
  size_t failures_ = 0;
  size_t timeouts_ = 0;
};

}  // namespace millrace::client
