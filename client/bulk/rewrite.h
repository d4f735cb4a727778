// Writing what files store anew, for the repacker and for a change of codec.
#pragma once

#include <cstdint>

#include "client/files/data_path.h"

namespace millrace::client {

enum class Rewriting : uint8_t { kAlways, kIfItShrinks };

// Moves the extents of the page's files into new packs of their layouts.
absl::Status RewriteFiles(const DataPath& path, Context& context, const proto::TreePage& page,
                          Rewriting when);

}  // namespace millrace::client
