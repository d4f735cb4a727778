#include "metad/targets/target.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "common/limits.h"
#include "common/text.h"

namespace millrace::metad {

uint64_t Target::free_bytes() const {
  return record.capacity_bytes() - std::min(record.used_bytes(), record.capacity_bytes());
}

bool Target::HasRoomFor(uint64_t bytes) const { return free_bytes() >= bytes || (up && !heard); }

proto::TargetInfo Target::Info() const {
  proto::TargetInfo info = record.info();
  info.set_up(up);
  info.set_closed(!is_active());
  info.set_gone(is_gone());
  return info;
}

std::string Target::Label() const {
  const proto::TargetInfo& info = record.info();
  return absl::StrCat("target ", info.id(), " (", Quote(info.name()), " on ", Quote(info.host()),
                      ")");
}

std::string PlainFailure(std::string_view words) {
  words = words.substr(0, kKiB);
  return std::ranges::all_of(words, absl::ascii_isprint) ? std::string(words) : Quote(words);
}

}  // namespace millrace::metad
