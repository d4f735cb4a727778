// Moving one object's bytes, with several parts under way if it is large.
#pragma once

#include <semaphore>

#include "s3/bucket.h"
#include "sync/tree.h"

namespace millrace::sync::s3 {

using ::millrace::s3::Bucket;
using ::millrace::s3::Metadata;

// Thread-safe.
class Transfers {
 public:
  explicit Transfers(Bucket& bucket) : bucket_(bucket) {}

  // Every range comes from the version that has this ETag. Gives that version's metadata.
  absl::StatusOr<Metadata> Download(const std::string& key, const std::string& etag, uint64_t size,
                                    Sink sink);

  // The object appears only if all goes well. Holes become zeros.
  absl::Status Upload(const std::string& key, Copy& copy, Reader read);

 private:
  template <typename Result>
  class Window;
  class Multipart;

  // Each transfer may always have one part in memory. These are shared, for more.
  static constexpr int kSpareParts = 16;

  Bucket& bucket_;
  std::counting_semaphore<kSpareParts> spare_parts_{kSpareParts};
};

}  // namespace millrace::sync::s3
