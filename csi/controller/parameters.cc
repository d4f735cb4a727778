#include "csi/controller/parameters.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "common/error.h"
#include "common/limits.h"
#include "common/text.h"

namespace millrace::csi {
namespace {

absl::Status TakeParameter(const std::string& key, const std::string& value,
                           Parameters& parameters) {
  if (key == "copies") {
    uint32_t& copies = parameters.copies.emplace();
    if (!absl::SimpleAtoi(value, &copies) || copies < 1 || copies > kMaxCopies) {
      return Error(EINVAL, absl::StrCat("it is a number from 1 to ", kMaxCopies));
    }
  } else if (key == "erasure") {
    ASSIGN_OR_RETURN(parameters.erasure, ErasureCode::Parse(value));
  } else if (key == "compress") {
    if (value != "zstd" && value != "none") return Error(EINVAL, "it is zstd or none");
    parameters.codec = value == "zstd" ? Codec::kZstd : Codec::kNone;
  } else if (key == "files") {
    if (!absl::SimpleAtoi(value, &parameters.files)) return Error(EINVAL, "it is a number");
  } else {
    return Error(EINVAL, "there are only copies, erasure, compress and files");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Parameters> Parameters::Parse(const std::map<std::string, std::string>& given) {
  Parameters parameters;
  for (const auto& [key, value] : given) {
    if (IsFromKubernetes(key)) continue;
    RETURN_IF_ERROR(
        WithContext(TakeParameter(key, value, parameters), "the parameter " + Quote(key)));
    absl::StrAppend(&parameters.text, parameters.text.empty() ? "" : " ", key, "=", value);
  }
  if (parameters.copies && parameters.erasure) {
    return Error(EINVAL, "give either copies or erasure, and not both");
  }
  return parameters;
}

Layout Parameters::ApplyTo(Layout layout) const {
  if (copies) {
    layout.copies = *copies;
    layout.data_shards = 0;
  } else if (erasure) {
    layout.copies = erasure->parity_shards + 1;
    layout.data_shards = erasure->data_shards;
    layout.stripe_width = 0;
  }
  layout.codec = codec.value_or(layout.codec);
  return layout;
}

}  // namespace millrace::csi
