#include "s3/bucket.h"

#include <aws/core/Aws.h>
#include <aws/core/auth/AWSCredentialsProviderChain.h>
#include <aws/core/client/DefaultRetryStrategy.h>
#include <aws/core/utils/HashingUtils.h>
#include <aws/core/utils/stream/PreallocatedStreamBuf.h>
#include <aws/s3/S3Client.h>
#include <aws/s3/model/AbortMultipartUploadRequest.h>
#include <aws/s3/model/CompleteMultipartUploadRequest.h>
#include <aws/s3/model/CopyObjectRequest.h>
#include <aws/s3/model/CreateMultipartUploadRequest.h>
#include <aws/s3/model/DeleteObjectRequest.h>
#include <aws/s3/model/GetObjectRequest.h>
#include <aws/s3/model/HeadObjectRequest.h>
#include <aws/s3/model/ListObjectsV2Request.h>
#include <aws/s3/model/PutObjectRequest.h>
#include <aws/s3/model/UploadPartRequest.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "common/error.h"
#include "common/limits.h"
#include "common/text.h"

namespace millrace::s3 {
namespace {

namespace model = Aws::S3::Model;
using Code = Aws::Http::HttpResponseCode;

constexpr int kConnections = 64;
// Pauses double, from 50 ms. A server that has never answered is probably the wrong one, but one
// that has gets a minute to come back.
constexpr int kFirstRetries = 7;
constexpr int kRetries = 36;
constexpr int kMaxPauseMilliseconds = 2'000;
constexpr int kConnectMilliseconds = 10'000;
// AWS's library holds a whole reply in memory before anybody can look at it.
constexpr size_t kLargestListing = 16 * kMiB;
constexpr size_t kLargestRefusal = 64 * kKiB;
constexpr const char* kContentType = "application/octet-stream";

// AWS's library must be started before its first client, and stopped after its last.
class LibraryUse {
 public:
  LibraryUse() {
    const std::scoped_lock lock(mutex);
    if (users++ == 0) Aws::InitAPI({});
  }
  LibraryUse(const LibraryUse&) = delete;
  LibraryUse& operator=(const LibraryUse&) = delete;
  ~LibraryUse() {
    const std::scoped_lock lock(mutex);
    if (--users == 0) Aws::ShutdownAPI({});
  }

 private:
  static inline std::mutex mutex;
  static inline int users = 0;  // Guarded by mutex.
};

class Retries final : public Aws::Client::DefaultRetryStrategy {
 public:
  explicit Retries(const Bucket::Options& options)
      : DefaultRetryStrategy(options.retries.value_or(kRetries)),
        interrupted_(options.interrupted) {}

  bool ShouldRetry(const Aws::Client::AWSError<Aws::Client::CoreErrors>& error,
                   long attempts) const override {
    return !interrupted_() && (has_answered_ || attempts < kFirstRetries) &&
           DefaultRetryStrategy::ShouldRetry(error, attempts);
  }

  long CalculateDelayBeforeNextRetry(
      const Aws::Client::AWSError<Aws::Client::CoreErrors>& /*error*/,
      long attempts) const override {
    return std::min(50 << std::min<int>(attempts, kFirstRetries), kMaxPauseMilliseconds);
  }

  using DefaultRetryStrategy::RequestBookkeeping;
  void RequestBookkeeping(const Aws::Client::HttpResponseOutcome& outcome) override {
    if (outcome.IsSuccess()) has_answered_ = true;
  }

 private:
  const std::function<bool()> interrupted_;
  std::atomic<bool> has_answered_ = false;
};

// AWS's chain does not remember that it found nothing, and would search again for each request.
std::shared_ptr<Aws::Auth::AWSCredentialsProvider> FindCredentials(const Credentials& given) {
  if (!given.access_key.empty()) {
    return std::make_shared<Aws::Auth::SimpleAWSCredentialsProvider>(given.access_key,
                                                                     given.secret_key);
  }
  auto chain = std::make_shared<Aws::Auth::DefaultAWSCredentialsProviderChain>();
  if (!chain->GetAWSCredentials().IsEmpty()) return chain;
  return std::make_shared<Aws::Auth::AnonymousAWSCredentialsProvider>();
}

// By itself, libcurl trusts only those of the place where it was built.
std::string FindCertificates() {
  for (const char* name : {"AWS_CA_BUNDLE", "SSL_CERT_FILE"}) {
    if (const char* chosen = std::getenv(name); chosen != nullptr && *chosen != '\0') return chosen;
  }
  for (const char* path :
       {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"}) {
    if (access(path, R_OK) == 0) return path;
  }
  return "";
}

Aws::S3::S3ClientConfiguration Configure(const Bucket::Options& options) {
  const std::string& endpoint = options.endpoint;
  // Where this machine stands in AWS says nothing about another server's region.
  Aws::S3::S3ClientConfiguration config(Aws::Client::ClientConfigurationInitValues{
      .shouldDisableIMDS = !endpoint.empty() || !options.region.empty()});
  if (!options.region.empty()) config.region = options.region;
  config.caFile = FindCertificates();
  config.maxConnections = kConnections;
  config.requestTimeoutMs = absl::ToInt64Milliseconds(options.silence);
  config.connectTimeoutMs = std::min<int64_t>(kConnectMilliseconds, config.requestTimeoutMs);
  config.retryStrategy = std::make_shared<Retries>(options);
  // Other servers refuse AWS's trailing checksums. Content-MD5 protects uploads everywhere.
  config.checksumConfig.requestChecksumCalculation =
      Aws::Client::RequestChecksumCalculation::WHEN_REQUIRED;
  config.checksumConfig.responseChecksumValidation =
      Aws::Client::ResponseChecksumValidation::WHEN_REQUIRED;
  config.allowSystemProxy = endpoint.empty() || endpoint.starts_with("https://");
  if (!endpoint.empty()) {
    config.endpointOverride = endpoint;
    config.useVirtualAddressing = false;
  }
  return config;
}

template <typename Outcome>
absl::Status StatusOf(const Outcome& outcome) {
  if (outcome.IsSuccess()) return absl::OkStatus();
  const auto& error = outcome.GetError();
  const Code code = error.GetResponseCode();
  const std::string& name = error.GetExceptionName();
  if (code == Code::PRECONDITION_FAILED) return Error(EAGAIN, "it changed while it was being read");
  if (code == Code::REQUEST_NOT_MADE ||
      error.GetErrorType() == Aws::S3::S3Errors::NETWORK_CONNECTION) {
    return Error(EHOSTUNREACH, "cannot reach S3: " + Quote(error.GetMessage()));
  }
  std::string text = absl::StrCat(
      "S3 answers ", static_cast<int>(code), " ",
      Quote(name.empty() ? error.GetMessage() : absl::StrCat(name, ": ", error.GetMessage())));
  if (code == Code::NOT_FOUND && name != "NoSuchBucket") return Error(ENOENT, text);
  if (code == Code::FORBIDDEN) return Error(EACCES, text + "; check the AWS credentials");
  if (code == Code::MOVED_PERMANENTLY) text += "; set AWS_REGION to the bucket's region";
  const bool may_pass = code == Code::TOO_MANY_REQUESTS || code >= Code::INTERNAL_SERVER_ERROR;
  return Error(may_pass ? EBUSY : EIO, text);
}

int64_t Nanoseconds(const Aws::Utils::DateTime& time) { return time.Millis() * 1'000'000; }

Metadata InLowerCase(const Metadata& metadata) {
  Metadata lower;
  for (const auto& [name, value] : metadata) lower[absl::AsciiStrToLower(name)] = value;
  return lower;
}

// A request's body, read from where the bytes lie.
class Body {
 public:
  template <typename Request>
  Body(std::span<char> bytes, Request& request)
      : buffer_(reinterpret_cast<unsigned char*>(bytes.data()), bytes.size()) {
    using Aws::Utils::HashingUtils;
    const auto stream = std::make_shared<Aws::IOStream>(&buffer_);
    request.SetContentMD5(HashingUtils::Base64Encode(HashingUtils::CalculateMD5(*stream)));
    request.SetContentLength(std::ssize(bytes));
    request.SetContentType(kContentType);
    request.SetBody(stream);
  }

 private:
  Aws::Utils::Stream::PreallocatedStreamBuf buffer_;
};

class AwsBucket final : public Bucket {
 public:
  explicit AwsBucket(const Options& options)
      : name_(options.name),
        interrupted_(options.interrupted),
        client_(FindCredentials(options.credentials), nullptr, Configure(options)) {}

  absl::StatusOr<Page> List(const std::string& prefix, const std::string& next) override {
    auto request = New<model::ListObjectsV2Request>();
    // XML cannot carry every character that a key can.
    request.WithPrefix(prefix).WithDelimiter("/").WithEncodingType(model::EncodingType::url);
    if (!next.empty()) request.SetContinuationToken(next);
    const auto outcome = client_.ListObjectsV2(request);
    RETURN_IF_ERROR(StatusOf(outcome));
    const auto& result = outcome.GetResult();
    const auto decode = [&](const std::string& key) {
      if (result.GetEncodingType() != model::EncodingType::url) return key;
      return Aws::Utils::StringUtils::URLDecode(key.c_str());
    };
    Page page;
    for (const model::Object& object : result.GetContents()) {
      page.objects.push_back({.key = decode(object.GetKey()),
                              .size = static_cast<uint64_t>(object.GetSize()),
                              .uploaded = Nanoseconds(object.GetLastModified()),
                              .etag = object.GetETag()});
    }
    for (const model::CommonPrefix& common : result.GetCommonPrefixes()) {
      page.prefixes.push_back(decode(common.GetPrefix()));
    }
    if (!result.GetIsTruncated()) return page;
    page.next = result.GetNextContinuationToken();
    if (page.next.empty() || page.next == next) return Error(EIO, "S3 cut a listing short");
    return page;
  }

  absl::StatusOr<Object> Head(const std::string& key) override {
    const auto outcome = client_.HeadObject(New<model::HeadObjectRequest>(key));
    RETURN_IF_ERROR(StatusOf(outcome));
    const auto& result = outcome.GetResult();
    return Object{.key = key,
                  .size = static_cast<uint64_t>(result.GetContentLength()),
                  .uploaded = Nanoseconds(result.GetLastModified()),
                  .etag = result.GetETag(),
                  .metadata = InLowerCase(result.GetMetadata())};
  }

  absl::StatusOr<Metadata> Get(const std::string& key, const std::string& etag, uint64_t offset,
                               std::span<char> bytes) override {
    auto request = New<model::GetObjectRequest>(key);
    if (!etag.empty()) request.SetIfMatch(etag);
    request.SetRange(absl::StrCat("bytes=", offset, "-", offset + bytes.size() - 1));
    const size_t most = bytes.size() + kLargestRefusal;
    const auto received = BoundReply(request, most);
    const auto outcome = client_.GetObject(request);
    if (*received <= most) RETURN_IF_ERROR(StatusOf(outcome));
    if (*received > most || !outcome.GetResult().GetBody().read(bytes.data(), std::ssize(bytes)) ||
        outcome.GetResult().GetBody().peek() != EOF) {
      return Error(EIO, "S3 sent another range than was asked for");
    }
    return InLowerCase(outcome.GetResult().GetMetadata());
  }

  absl::Status Put(const std::string& key, const Metadata& metadata,
                   std::span<char> bytes) override {
    auto request = New<model::PutObjectRequest>(key);
    request.SetMetadata(metadata);
    const Body body(bytes, request);
    return StatusOf(client_.PutObject(request));
  }

  absl::Status ReplaceMetadata(const std::string& key, const std::string& etag,
                               const Metadata& metadata) override {
    auto request = New<model::CopyObjectRequest>(key);
    request.WithCopySource(absl::StrCat(name_, "/", key)).WithCopySourceIfMatch(etag);
    request.WithMetadataDirective(model::MetadataDirective::REPLACE).WithMetadata(metadata);
    request.SetContentType(kContentType);
    return StatusOf(client_.CopyObject(request));
  }

  absl::Status Delete(const std::string& key) override {
    return StatusOf(client_.DeleteObject(New<model::DeleteObjectRequest>(key)));
  }

  absl::StatusOr<std::string> BeginUpload(const std::string& key,
                                          const Metadata& metadata) override {
    // It is not interrupted, since an upload whose id is lost cannot be aborted.
    model::CreateMultipartUploadRequest request;
    request.WithBucket(name_).WithKey(key).WithMetadata(metadata).WithContentType(kContentType);
    const auto outcome = client_.CreateMultipartUpload(request);
    RETURN_IF_ERROR(StatusOf(outcome));
    return outcome.GetResult().GetUploadId();
  }

  absl::StatusOr<std::string> PutPart(const std::string& key, const std::string& upload, int number,
                                      std::span<char> bytes) override {
    auto request = New<model::UploadPartRequest>(key);
    request.WithUploadId(upload).WithPartNumber(number);
    const Body body(bytes, request);
    const auto outcome = client_.UploadPart(request);
    RETURN_IF_ERROR(StatusOf(outcome));
    return outcome.GetResult().GetETag();
  }

  absl::Status CompleteUpload(const std::string& key, const std::string& upload,
                              const std::vector<std::string>& etags) override {
    model::CompletedMultipartUpload parts;
    int number = 0;
    for (const std::string& etag : etags) {
      parts.AddParts(model::CompletedPart().WithPartNumber(++number).WithETag(etag));
    }
    auto request = New<model::CompleteMultipartUploadRequest>(key);
    request.WithUploadId(upload).WithMultipartUpload(std::move(parts));
    return StatusOf(client_.CompleteMultipartUpload(request));
  }

  absl::Status AbortUpload(const std::string& key, const std::string& upload) override {
    model::AbortMultipartUploadRequest request;
    request.WithBucket(name_).WithKey(key).WithUploadId(upload);
    return StatusOf(client_.AbortMultipartUpload(request));
  }

 private:
  template <typename Request>
  Request New() const {
    Request request;
    request.SetBucket(name_);
    BoundReply(request, kLargestListing);
    return request;
  }

  // Has the request given up when it is interrupted, or its reply has more than `most` bytes. Gives
  // the count of those.
  std::shared_ptr<const size_t> BoundReply(Aws::AmazonWebServiceRequest& request,
                                           size_t most) const {
    const auto received = std::make_shared<size_t>();
    request.SetDataReceivedEventHandler(
        [received](const auto*, auto*, auto bytes) { *received += bytes; });
    request.SetRequestRetryHandler([received](const auto&) { *received = 0; });
    request.SetContinueRequestHandler(
        [this, received, most](const auto*) { return *received <= most && !interrupted_(); });
    return received;
  }

  template <typename Request>
  Request New(const std::string& key) const {
    auto request = New<Request>();
    request.SetKey(key);
    return request;
  }

  const LibraryUse library_;
  const std::string name_;
  const std::function<bool()> interrupted_;
  Aws::S3::S3Client client_;
};

}  // namespace

std::shared_ptr<const void> KeepLibrary() { return std::make_shared<LibraryUse>(); }

Environment Environment::Find() {
  const LibraryUse library;
  Environment found;
  found.region = Aws::Client::ClientConfiguration({.shouldDisableIMDS = true}).region;
  Aws::Auth::AWSCredentials keys =
      Aws::Auth::EnvironmentAWSCredentialsProvider().GetAWSCredentials();
  if (keys.IsEmpty())
    keys = Aws::Auth::ProfileConfigFileAWSCredentialsProvider().GetAWSCredentials();
  if (keys.GetSessionToken().empty()) {
    found.credentials = {keys.GetAWSAccessKeyId(), keys.GetAWSSecretKey()};
  }
  return found;
}

std::unique_ptr<Bucket> Bucket::Open(const Options& options) {
  return std::make_unique<AwsBucket>(options);
}

}  // namespace millrace::s3
