// The few requests to S3 that a sync or a tier makes. Only bucket.cc includes AWS's library, whose
// headers are slow to compile, and nothing of it runs before a bucket is opened.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace millrace::s3 {

using Metadata = std::map<std::string, std::string>;

struct Object {
  std::string key;
  uint64_t size = 0;
  int64_t uploaded = 0;  // Nanoseconds since 1970.
  std::string etag;
  Metadata metadata;  // Not in a listing.
};

// One level of the bucket, under a prefix.
struct Page {
  std::vector<Object> objects;
  std::vector<std::string> prefixes;  // Each ends in a slash.
  std::string next;                   // Empty on the last page.
};

struct Credentials {
  std::string access_key;
  std::string secret_key;
};

// AWS's library runs while a bucket is open, or while the result of this lives. Stopping it also
// tears down parts of OpenSSL and libcurl, so a program that goes on should keep it.
std::shared_ptr<const void> KeepLibrary();

// What AWS's library finds in this process's environment and in its user's files.
struct Environment {
  static Environment Find();

  Credentials credentials;  // Empty unless there are some that do not expire.
  std::string region;
};

// Thread-safe. Each call is retried before it fails, which it does with EHOSTUNREACH if the server
// does not answer, EBUSY if it throttles or has trouble of its own, ENOENT for a missing key, and
// EAGAIN if the object no longer has the ETag given.
class Bucket {
 public:
  struct Options {
    std::string name;
    std::string endpoint;  // If empty, AWS's own.
    // If these two are empty, AWS's library looks for them.
    std::string region = {};
    Credentials credentials = {};
    std::function<bool()> interrupted;          // It is asked on the thread that has made the call.
    std::optional<int> retries = {};            // By default, for about a minute.
    absl::Duration silence = absl::Minutes(2);  // After which a try has failed.
  };

  static std::unique_ptr<Bucket> Open(const Options& options);
  virtual ~Bucket() = default;

  virtual absl::StatusOr<Page> List(const std::string& prefix, const std::string& next) = 0;
  virtual absl::StatusOr<Object> Head(const std::string& key) = 0;
  // Fills all of `bytes`.
  virtual absl::StatusOr<Metadata> Get(const std::string& key, const std::string& etag,
                                       uint64_t offset, std::span<char> bytes) = 0;
  virtual absl::Status Put(const std::string& key, const Metadata& metadata,
                           std::span<char> bytes) = 0;
  // The server copies the object onto itself, which it does for up to 5 GiB.
  virtual absl::Status ReplaceMetadata(const std::string& key, const std::string& etag,
                                       const Metadata& metadata) = 0;
  virtual absl::Status Delete(const std::string& key) = 0;

  // Multipart uploads. BeginUpload gives the upload's id, and PutPart an ETag. Parts count from 1.
  virtual absl::StatusOr<std::string> BeginUpload(const std::string& key,
                                                  const Metadata& metadata) = 0;
  virtual absl::StatusOr<std::string> PutPart(const std::string& key, const std::string& upload,
                                              int number, std::span<char> bytes) = 0;
  virtual absl::Status CompleteUpload(const std::string& key, const std::string& upload,
                                      const std::vector<std::string>& etags) = 0;
  // It goes ahead even after an interruption.
  virtual absl::Status AbortUpload(const std::string& key, const std::string& upload) = 0;
};

}  // namespace millrace::s3
