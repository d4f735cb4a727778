#include "client/trees/importer.h"

#include <sys/stat.h>

#include <utility>

#include "common/error.h"
#include "common/limits.h"
#include "common/text.h"

namespace millrace::client {
namespace {

constexpr int kBatchEntries = 1024;
constexpr uint64_t kBatchBytes = kMiB;
constexpr size_t kCallsInFlight = 4;

}  // namespace

Importer::Importer(Session& session, Context& context, const TreeSource& source, uint64_t root,
                   InodeId copy)
    : session_(session), context_(context), source_(source) {
  copies_[root].inode = copy.value();
}

absl::Status Importer::Add(proto::TreeEntry entry) {
  proto::Attr& attr = *entry.mutable_attr();
  const uint64_t inode = attr.inode();
  if (entry.continuation() && inode == ignored_) return absl::OkStatus();
  const bool is_new = !entry.continuation() && !copies_.contains(inode);
  if (!entry.continuation()) ignored_ = is_new ? 0 : inode;
  if (inode == ignored_) {
    entry.clear_extents();
    entry.clear_xattrs();
  }
  for (proto::Extent& extent : *entry.mutable_extents()) extent.clear_segments();

  const uint64_t extents = entry.extents_size();
  const uint64_t bytes = entry.ByteSizeLong();
  while (bytes_ != 0 && (batch_.entries_size() + next_batch_.entries_size() >= kBatchEntries ||
                         extents_ + extents > kMaxCommitExtents || bytes_ + bytes > kBatchBytes)) {
    RETURN_IF_ERROR(Send());
  }
  extents_ += extents;
  bytes_ += bytes;
  if (!is_new) {
    next_extents_ += extents;
    next_bytes_ += bytes;
    *next_batch_.add_entries() = std::move(entry);
    return absl::OkStatus();
  }

  if (S_ISDIR(attr.mode()) || attr.nlink() > 1 || attr.extent_count() > extents) {
    const auto position = static_cast<uint32_t>(batch_.entries_size());
    copies_[inode] = {.batch = batch_number_, .position = position};
    flight_.copies.emplace_back(position, inode);
  }
  attr.clear_inode();
  *batch_.add_entries() = std::move(entry);
  return absl::OkStatus();
}

absl::Status Importer::Send() {
  for (proto::TreeEntry& entry : *batch_.mutable_entries()) {
    flight_.names.push_back(entry.name());
    if (entry.attr().inode() != 0) {
      ASSIGN_OR_RETURN(const uint64_t inode, Translate(entry.attr().inode()));
      entry.mutable_attr()->set_inode(inode);
    }
    const auto directory = copies_.find(entry.directory());
    uint64_t translated = 0;
    if (entry.continuation()) {
      batch_.add_in_entry(0);
    } else if (directory != copies_.end() && directory->second.batch == batch_number_) {
      batch_.add_in_entry(directory->second.position + 1);
    } else {
      batch_.add_in_entry(0);
      ASSIGN_OR_RETURN(translated, Translate(entry.directory()));
    }
    entry.set_directory(translated);
  }
  proto::Request request = context_.NewRequest();
  proto::Import& call = *request.mutable_import_entries();
  call = std::exchange(batch_, std::exchange(next_batch_, {}));
  source_.VouchFor(call);
  ++batch_number_;
  extents_ = std::exchange(next_extents_, 0);
  bytes_ = std::exchange(next_bytes_, 0);
  if (call.entries().empty()) return absl::OkStatus();
  while (in_flight_.size() >= kCallsInFlight) RETURN_IF_ERROR(Land());
  request.set_want_leases(false);
  flight_.call = session_.Start(std::move(request));
  in_flight_.push_back(std::exchange(flight_, {}));
  return absl::OkStatus();
}

absl::StatusOr<uint64_t> Importer::Translate(uint64_t inode) {
  const auto found = copies_.find(inode);
  while (found != copies_.end() && found->second.inode == 0 && !in_flight_.empty()) {
    RETURN_IF_ERROR(Land());
  }
  if (found == copies_.end() || found->second.inode == 0) {
    return Error(EIO, "an entry of the tree comes before what it belongs to");
  }
  return found->second.inode;
}

absl::Status Importer::Land() {
  const Flight flight = std::move(in_flight_.front());
  in_flight_.pop_front();
  ASSIGN_OR_RETURN(const Answer answer, session_.Await(flight.call, context_.patience));
  context_.patience.NoteProgress();
  const proto::Imported& imported = answer.response.imported();
  if (imported.inodes_size() != std::ssize(flight.names) ||
      imported.errors_size() != std::ssize(flight.names)) {
    return Incomplete();
  }
  for (int i = 0; i < imported.errors_size(); ++i) {
    if (imported.errors(i) == 0) continue;
    return WithContext(Error(imported.errors(i)), "cannot copy " + Quote(flight.names[i]));
  }
  for (const auto& [position, inode] : flight.copies) {
    copies_.at(inode).inode = imported.inodes(static_cast<int>(position));
  }
  return absl::OkStatus();
}

absl::Status Importer::Finish() {
  while (bytes_ != 0) RETURN_IF_ERROR(Send());
  while (!in_flight_.empty()) RETURN_IF_ERROR(Land());
  return absl::OkStatus();
}

}  // namespace millrace::client
