// What a StorageClass can say about its volumes.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "common/erasure_code.h"
#include "millrace/types.h"

namespace millrace::csi {

struct Parameters {
  // EINVAL for a key that is neither ours nor one that Kubernetes adds.
  static absl::StatusOr<Parameters> Parse(const std::map<std::string, std::string>& given);

  Layout ApplyTo(Layout layout) const;

  std::string text;  // Those that are ours, in a form that can be compared.
  std::optional<uint32_t> copies;
  std::optional<ErasureCode> erasure;
  std::optional<Codec> codec;
  uint64_t files = 0;  // The quota, or 0 for none.
};

// Whether Kubernetes has added the key, rather than an administrator.
inline bool IsFromKubernetes(const std::string& key) {
  return key.starts_with("csi.storage.k8s.io/");
}

}  // namespace millrace::csi
