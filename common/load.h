// Arithmetic on proto::Load, and the limits on reporting it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "proto/activity.pb.h"

namespace millrace {

inline constexpr size_t kMaxJobName = 64;
inline constexpr int kMaxJobsInReport = 32;
inline constexpr int kMaxTargetsInReport = 64;

// Stands for the jobs beyond a limit.
inline constexpr std::string_view kOtherJobs = "(other)";

// Adds `part` / `whole` of `load` to `sum`.
void AddLoad(proto::Load& sum, const proto::Load& load, uint64_t part = 1, uint64_t whole = 1);

// How much work it is, in bytes, with something for each operation.
double WeightOf(const proto::Load& load);

}  // namespace millrace
