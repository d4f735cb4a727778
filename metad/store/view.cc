#include "metad/store/view.h"

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "common/text.h"

namespace millrace::metad {

absl::Status Damaged(std::string_view key) {
  return Error(EIO, absl::StrCat("metad's record ", Quote(key.substr(0, 1)), " ",
                                 absl::BytesToHexString(key.substr(1)), " is damaged or missing"));
}

}  // namespace millrace::metad
