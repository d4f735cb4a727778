#include "sync/s3/s3_tree.h"

#include <algorithm>
#include <deque>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "common/error.h"
#include "common/limits.h"
#include "common/text.h"
#include "s3/bucket.h"
#include "sync/s3/object_attributes.h"
#include "sync/s3/transfer.h"

namespace millrace::sync {
namespace {

constexpr size_t kPage = 1024;
constexpr uint64_t kLargestServerCopy = 5 * kGiB;
constexpr uint32_t kBareFile = S_IFREG | 0644;
constexpr uint32_t kBareDirectory = S_IFDIR | 0755;

struct Listing {
  std::deque<s3::Object> objects;     // Their keys are without the prefix.
  std::vector<std::string> children;  // Sorted, and without the prefix or the last slash.
  bool has_marker = false;
  bool marker_has_data = false;
  uint64_t hash = 0;  // It changes with any change to an object.
};

struct S3Directory : Directory {
  std::string prefix;  // Empty, or ending in a slash.
  Listing listing;
};

const S3Directory& Own(const Directory& directory) {
  return static_cast<const S3Directory&>(directory);
}
std::string KeyOf(const Directory& directory, const Entry& entry) {
  return absl::StrCat(Own(directory).prefix, entry.name, entry.is_directory() ? "/" : "");
}
const std::string& EtagOf(const Entry& entry) {
  return *static_cast<const std::string*>(entry.detail.get());
}

absl::Status MarkerHasData() {
  return Error(EISDIR, "an object with data has this directory's key");
}

Entry BareFile(std::string name, const s3::Object& object) {
  return {.name = std::move(name),
          .bare = true,
          .mode = kBareFile,
          .size = object.size,
          .atime = object.uploaded,
          .mtime = object.uploaded,
          .version = object.uploaded,
          .detail = std::make_shared<std::string>(object.etag)};
}

std::unique_ptr<S3Directory> BareDirectory(std::string prefix) {
  auto directory = std::make_unique<S3Directory>();
  directory->prefix = std::move(prefix);
  const int64_t now = absl::GetCurrentTimeNanos();
  directory->self = {
      .described = true, .bare = true, .mode = kBareDirectory, .atime = now, .mtime = now};
  return directory;
}

class S3 final : public Tree {
 public:
  S3(std::unique_ptr<s3::Bucket> bucket, std::string name, std::string prefix)
      : bucket_(std::move(bucket)),
        transfers_(*bucket_),
        name_(std::move(name)),
        prefix_(std::move(prefix)) {}

  // Each request is mostly waiting.
  Traits traits() const override { return {.threads = 32, .batch_files = 16, .posix = false}; }

  absl::StatusOr<std::string> Address() override { return Url(); }

  absl::StatusOr<DirectoryPtr> OpenRoot() override {
    absl::StatusOr<DirectoryPtr> root = OpenPrefix(prefix_);
    RETURN_IF_ERROR(WithContext(root.status(), Quote(Url())));
    const Listing& listing = Own(**root).listing;
    if (!prefix_.empty() && !listing.has_marker && listing.objects.empty() &&
        listing.children.empty()) {
      return Error(ENOENT, "there are no objects under " + Quote(Url()));
    }
    return root;
  }

  absl::StatusOr<DirectoryPtr> Open(const Directory& parent, const Entry& entry) override {
    return OpenPrefix(KeyOf(parent, entry));
  }

  absl::Status List(const Directory& directory, PageSink sink) override {
    const Listing& listing = Own(directory).listing;
    std::vector<Entry> page;
    const auto add = [&](Entry entry) {
      page.push_back(std::move(entry));
      return page.size() < kPage ? absl::OkStatus() : sink(std::exchange(page, {}));
    };
    if (listing.marker_has_data)
      RETURN_IF_ERROR(add({.problem = MarkerHasData(), .mode = kBareFile}));
    for (const std::string& name : listing.children) {
      RETURN_IF_ERROR(add({.name = name, .mode = kBareDirectory}));
    }
    for (const s3::Object& object : listing.objects) {
      Entry entry = BareFile(object.key, object);
      entry.problem = s3::CheckKey(object.key);
      if (std::ranges::binary_search(listing.children, object.key)) {
        entry.problem = Error(EISDIR, "other keys make a directory of this name");
      }
      RETURN_IF_ERROR(add(std::move(entry)));
    }
    return sink(std::move(page));
  }

  absl::Status Describe(const Directory& directory, Entry& entry) override {
    ASSIGN_OR_RETURN(s3::Object object, bucket_->Head(KeyOf(directory, entry)));
    // The listing has the time more exactly.
    if (object.etag == EtagOf(entry)) object.uploaded = entry.version;
    entry = BareFile(std::move(entry.name), object);
    s3::ApplyMetadata(object.metadata, entry);
    return absl::OkStatus();
  }

  absl::Status Read(const Directory& directory, Entry& entry, Sink sink) override {
    ASSIGN_OR_RETURN(const s3::Metadata metadata,
                     transfers_.Download(KeyOf(directory, entry), EtagOf(entry), entry.size, sink));
    if (!entry.described) s3::ApplyMetadata(metadata, entry);
    return absl::OkStatus();
  }

  absl::StatusOr<DirectoryPtr> MakeRoot() override { return BareDirectory(prefix_); }

  absl::StatusOr<DirectoryPtr> MakeDirectory(const Directory& parent, const std::string& name,
                                             uint32_t /*mode*/) override {
    std::string prefix = absl::StrCat(Own(parent).prefix, name, "/");
    RETURN_IF_ERROR(s3::CheckKey(prefix));
    return BareDirectory(std::move(prefix));
  }

  void Put(std::span<Copy> copies, Reader read) override {
    for (Copy& copy : copies) {
      const std::string key = KeyOf(*copy.to, copy.entry);
      copy.result = s3::CheckKey(key);
      if (copy.result.ok()) copy.result = transfers_.Upload(key, copy, read);
    }
  }

  absl::Status Update(const Directory& directory, const Entry& wanted, const Entry& old) override {
    if (old.size == 0 || old.size > kLargestServerCopy) return Error(EXDEV);
    ASSIGN_OR_RETURN(const s3::Metadata metadata, s3::ToMetadata(wanted));
    return bucket_->ReplaceMetadata(KeyOf(directory, old), EtagOf(old), metadata);
  }

  absl::Status UpdateDirectory(const Directory& directory, const Entry& wanted,
                               std::optional<Summary> summary) override {
    const std::string& prefix = Own(directory).prefix;
    if (prefix.empty()) return absl::OkStatus();  // The bucket itself can have no marker.
    if (Own(directory).listing.marker_has_data) return MarkerHasData();
    ASSIGN_OR_RETURN(s3::Metadata metadata, s3::ToMetadata(wanted));
    if (summary && summary->files != 0) {
      ASSIGN_OR_RETURN(const Listing listing, ListPrefix(prefix));
      if (listing.objects.size() == summary->files)
        s3::AddSummary(*summary, listing.hash, metadata);
    }
    return bucket_->Put(prefix, metadata, {});
  }

  absl::Status Remove(const Directory& directory, const Entry& entry) override {
    return bucket_->Delete(KeyOf(directory, entry));
  }

  absl::Status Finish(uint64_t /*dropped_files*/) override { return absl::OkStatus(); }

 private:
  std::string Url() const { return absl::StrCat(kS3Scheme, name_, "/", prefix_); }

  absl::StatusOr<Listing> ListPrefix(const std::string& prefix) {
    const absl::Status stray = Error(EIO, "S3 listed a key that is not under the prefix");
    Listing listing;
    std::string next;
    do {
      ASSIGN_OR_RETURN(s3::Page page, bucket_->List(prefix, next));
      for (s3::Object& object : page.objects) {
        if (!object.key.starts_with(prefix)) return stray;
        object.key.erase(0, prefix.size());
        if (object.key.empty()) {
          listing.has_marker = true;
          listing.marker_has_data = object.size != 0;
        } else if (object.key.ends_with('/')) {  // Some servers list an empty directory so.
          listing.children.emplace_back(absl::StripSuffix(object.key, "/"));
        } else {
          listing.hash += StableHash(
              absl::StrCat(object.key, "/", object.size, "/", object.uploaded, "/", object.etag));
          listing.objects.push_back(std::move(object));
        }
      }
      for (std::string_view child : page.prefixes) {
        if (!absl::ConsumePrefix(&child, prefix)) return stray;
        if (absl::ConsumeSuffix(&child, "/")) listing.children.emplace_back(child);
      }
      next = std::move(page.next);
    } while (!next.empty());
    std::ranges::sort(listing.children);
    listing.children.erase(std::ranges::unique(listing.children).begin(), listing.children.end());
    return listing;
  }

  absl::StatusOr<DirectoryPtr> OpenPrefix(const std::string& prefix) {
    std::unique_ptr<S3Directory> directory = BareDirectory(prefix);
    ASSIGN_OR_RETURN(directory->listing, ListPrefix(prefix));
    const Listing& listing = directory->listing;
    if (listing.objects.empty()) directory->summary = Summary();
    if (!listing.has_marker) return directory;
    const absl::StatusOr<s3::Object> marker = bucket_->Head(prefix);
    if (ErrnoOf(marker.status()) == ENOENT) return directory;
    RETURN_IF_ERROR(marker.status());
    s3::ApplyMetadata(marker->metadata, directory->self);
    if (!listing.objects.empty()) {
      directory->summary = s3::FindSummary(marker->metadata, listing.objects.size(), listing.hash);
    }
    return directory;
  }

  const std::unique_ptr<s3::Bucket> bucket_;
  s3::Transfers transfers_;
  const std::string name_;
  const std::string prefix_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Tree>> S3Tree(std::string_view url, const std::string& endpoint,
                                             std::function<bool()> interrupted) {
  const std::string_view path = absl::StripSuffix(absl::StripPrefix(url, kS3Scheme), "/");
  const std::vector<std::string_view> names = absl::StrSplit(path, '/');
  const auto is_name = [](std::string_view name) { return CheckName(name).ok(); };
  if (!std::ranges::all_of(names, is_name) || !s3::CheckKey(path).ok()) {
    return Error(EINVAL, Quote(url) + " is not s3://bucket/prefix, with names that files can have");
  }
  std::string name(names.front());
  std::string prefix = absl::StrCat(path, "/").substr(name.size() + 1);
  auto bucket =
      s3::Bucket::Open({.name = name, .endpoint = endpoint, .interrupted = std::move(interrupted)});
  return std::make_unique<S3>(std::move(bucket), std::move(name), std::move(prefix));
}

}  // namespace millrace::sync
