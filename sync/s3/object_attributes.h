// How an entry's attributes are kept in an object's metadata. docs/sync.md has the format.
#pragma once

#include <optional>

#include "s3/bucket.h"
#include "sync/tree.h"

namespace millrace::sync::s3 {

using ::millrace::s3::Metadata;
using ::millrace::s3::Object;
using ::millrace::s3::Page;

// Whether S3 can have this key.
absl::Status CheckKey(std::string_view key);

absl::StatusOr<Metadata> ToMetadata(const Entry& entry);

// The entry has its size, and is a directory or a regular file. Metadata that is missing or makes
// no sense for it leaves it as it is.
void ApplyMetadata(const Metadata& metadata, Entry& entry);

// A directory's marker keeps the summary of its files, with a hash of the listing that they had
// then. The summary holds for as long as the listing is the same.
void AddSummary(const Summary& summary, uint64_t listing, Metadata& metadata);
std::optional<Summary> FindSummary(const Metadata& metadata, uint64_t files, uint64_t listing);

}  // namespace millrace::sync::s3
