// One screenful of `top`.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "proto/activity.pb.h"

namespace millrace::cli {

enum class By : uint8_t { kJob, kClient, kTarget };

struct Room {
  size_t columns = SIZE_MAX;
  size_t lines = SIZE_MAX;
};

using Lines = std::vector<std::string>;

Lines Render(const proto::ClusterActivity& recent, By by, Room room);

// Printable text, broken between words.
Lines Wrap(std::string_view text, size_t columns);

}  // namespace millrace::cli
