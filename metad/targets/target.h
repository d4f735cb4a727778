// One target, as metad knows it: its record, and what its heartbeats have said.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/time/time.h"
#include "common/ids.h"
#include "proto/metad_store.pb.h"

namespace millrace::metad {

struct Target {
  TargetId id() const { return TargetId(record.info().id()); }
  uint64_t free_bytes() const;
  bool HasRoomFor(uint64_t bytes) const;
  proto::TargetInfo Info() const;
  std::string Label() const;  // For messages.
  bool is_active() const { return record.stage() == proto::STAGE_ACTIVE; }
  bool is_removed() const { return record.stage() == proto::STAGE_REMOVED; }
  bool is_gone() const { return is_removed() && !up; }
  // It gets data only when the others do not suffice.
  bool is_last_resort() const { return record.failing() || paused; }

  proto::TargetRecord record;
  bool up = true;
  bool heard = false;  // Since metad started. Until then its figures are old.
  bool paused = false;
  bool given_up = false;  // It has been silent for so long that its data is copied anew.
  bool must_sweep = false;
  absl::Duration heard_at;
  absl::Duration served_clients_at = -absl::InfiniteDuration();
  std::vector<absl::Duration> errors_at;  // The latest.
  absl::Duration stored_at;
  uint64_t stored_used_bytes = 0;
  std::string version;
  std::string metrics;  // HOST:PORT, or empty.
  std::vector<std::string> problems;
  std::vector<std::string> warnings;
};

// What a target has said of a failure, made fit for `status`.
std::string PlainFailure(std::string_view words);

}  // namespace millrace::metad
