// A Core with the threads that keep its time and do its chores.
#pragma once

#include <memory>
#include <thread>

#include "metad/core.h"

namespace millrace::metad {

class RunningCore {
 public:
  explicit RunningCore(std::unique_ptr<Core> core);

  Core& core() { return *core_; }

 private:
  absl::Duration DoChores();
  absl::Duration Heal();
  absl::Duration TendTiers();

  const std::unique_ptr<Core> core_;
  absl::Duration recall_pause_;
  absl::Time next_complaint_ = absl::InfinitePast();
  std::jthread timekeeper_;
  std::jthread housekeeper_;
  std::jthread healer_;
  std::jthread tiering_;
};

}  // namespace millrace::metad
