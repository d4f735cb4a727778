#include "metad/targets/target.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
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

}  // namespace millrace::metad
