#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/limits.h"
#include "metad/access/guards.h"
#include "metad/calls/blob_sources.h"
#include "metad/calls/call.h"
#include "metad/calls/node.h"
#include "metad/calls/privileges.h"
#include "metad/calls/write.h"

namespace millrace::metad {
namespace {

constexpr size_t kMaxCopiedExtents = 256;

// `not_a_file` is the errno for what is neither a regular file nor a directory.
absl::StatusOr<Inode*> OpenFile(Call& call, uint64_t inode, int want, int not_a_file = EINVAL) {
  ASSIGN_OR_RETURN(Inode* const file, call.transaction.Read(InodeId(inode)));
  const proto::Attr& attr = file->attr();
  if (!S_ISREG(attr.mode())) return Error(S_ISDIR(attr.mode()) ? EISDIR : not_a_file);
  if (const InodeId owner(file->record().manifest_in()); owner) {
    if (want != R_OK) return ManifestIsReadOnly();
    ASSIGN_OR_RETURN(const Inode* const directory, call.transaction.Read(owner));
    RETURN_IF_ERROR(CheckAccess(directory->attr(), call.who, R_OK));
    if (!ActsAsOwner(attr, call.who) && !PassesGuards(file->record().guards(), call.who)) {
      return Error(EACCES,
                   "the snapshot holds things that this user may not read: read the rest as "
                   "ordinary files, through a mount");
    }
  } else if (!MayUseContents(attr, call.who, want)) {
    return Error(EACCES);
  }
  return file;
}

// Returns where the last byte ends, with offsets that count from `base`.
absl::StatusOr<uint64_t> CheckExtents(Call& call, const proto::Commit& request, uint64_t base) {
  if (std::cmp_greater(std::max(request.extents_size(), request.blobs_size()), kMaxCommitExtents)) {
    return Error(EINVAL, absl::StrCat("a commit has at most ", kMaxCommitExtents, " extents"));
  }
  BlobSources sources(call);
  RETURN_IF_ERROR(sources.AddFresh(request.blobs()));
  uint64_t end = 0;
  for (const proto::Extent& extent : request.extents()) {
    RETURN_IF_ERROR(sources.Check(extent));
    if (!FitsWithin(extent.offset(), extent.length(), kMaxFileSize - base)) return Error(EFBIG);
    end = std::max(end, base + extent.offset() + extent.length());
  }
  return end;
}

void GrowTo(Inode& file, uint64_t size) {
  file.Change().set_size(std::max(file.attr().size(), size));
}

}  // namespace

absl::Status Perform(Call& call, const proto::GetExtents& request) {
  ASSIGN_OR_RETURN(call.subject, OpenFile(call, request.inode(), R_OK));
  call.give_extents = false;
  const proto::Attr& attr = call.subject->attr();
  uint64_t begin = 0;
  uint64_t end = kMaxFileSize;
  if (attr.extent_count() > kFewExtents) {
    begin = std::min(request.offset(), attr.size());
    end = begin + std::min(std::max<uint64_t>(request.length(), 1), kMaxFileSize - begin);
  }
  return ListExtents(call.transaction.view(), call.subject->record(), begin, end,
                     *call.response.mutable_node()->mutable_extents(),
                     request.with_live_bytes() ? call.response.mutable_live_bytes() : nullptr);
}

absl::Status Perform(Call& call, const proto::Commit& request) {
  ASSIGN_OR_RETURN(Inode* const file, OpenFile(call, request.inode(), W_OK));
  call.subject = file;
  const uint64_t base = request.append() ? file->attr().size() : 0;
  ASSIGN_OR_RETURN(const uint64_t end, CheckExtents(call, request, base));
  const std::span fresh(request.blobs().data(), request.blobs().size());
  if (request.extents().empty()) {
    return call.tables.blobs.ChangeUse(call.transaction, file->id(), {}, call.client, fresh);
  }

  ExtentEditor editor(call.transaction, *file);
  if (request.has_rewrite_of()) {
    if (request.append() || request.rewrite_of() > file->attr().data_version()) {
      return Error(EINVAL, "a compaction appends, or is of a version that the file never had");
    }
    if (request.rewrite_of() < call.tables.store.header().least_version()) {
      return Error(ESTALE, "the version that was compacted may have been lost in a power cut");
    }
    ASSIGN_OR_RETURN(const bool may, MayCompact(call.transaction.view(), file->record(), call.who));
    if (!may) return Error(EPERM, "only root compacts a file that runs with privileges");
    for (const proto::Extent& extent : request.extents()) {
      RETURN_IF_ERROR(editor.Rewrite(FromWire(extent, 0, request.rewrite_of())));
    }
  } else {
    const uint64_t data_version = NextDataVersion(*file);
    for (const proto::Extent& extent : request.extents()) {
      RETURN_IF_ERROR(editor.Write(FromWire(extent, base, data_version)));
    }
    GrowTo(*file, end);
    RETURN_IF_ERROR(NoteWritten(call, *file, request.mtime() != 0 ? request.mtime() : call.now));
  }
  return FinishEdit(call, editor, *file, fresh);
}

absl::Status Perform(Call& call, const proto::Fallocate& request) {
  if (request.length() == 0) return Error(EINVAL, "the range is empty");
  ASSIGN_OR_RETURN(Inode* const file, OpenFile(call, request.inode(), W_OK, ENODEV));
  call.subject = file;
  if (!FitsWithin(request.offset(), request.length(), kMaxFileSize)) return Error(EFBIG);
  const uint64_t end = request.offset() + request.length();
  if (request.punch() && request.offset() < file->attr().size()) {
    NextDataVersion(*file);
    ExtentEditor editor(call.transaction, *file);
    RETURN_IF_ERROR(editor.Punch(request.offset(), end));
    RETURN_IF_ERROR(FinishEdit(call, editor, *file));
  }
  if (request.grow() && end > file->attr().size()) {
    NextDataVersion(*file);
    GrowTo(*file, end);
  }
  return NoteWritten(call, *file, call.now);
}

absl::Status Perform(Call& call, const proto::CopyRange& request) {
  ASSIGN_OR_RETURN(const Inode* const source, OpenFile(call, request.from_inode(), R_OK));
  ASSIGN_OR_RETURN(Inode* const file, OpenFile(call, request.to_inode(), W_OK));
  call.subject = file;
  const uint64_t from = request.from_offset();
  const uint64_t to = request.to_offset();
  const uint64_t size = source->attr().size();
  uint64_t count = std::min(request.length(), size - std::min(from, size));
  if (count == 0) return absl::OkStatus();
  if (to >= kMaxFileSize) return Error(EFBIG);
  count = std::min(count, kMaxFileSize - to);
  if (source == file && from < to + count && to < from + count) {
    return Error(EINVAL, "the two ranges overlap");
  }

  std::vector<Extent> extents;
  RETURN_IF_ERROR(ScanExtents(call.transaction.view(), source->record(), from, from + count,
                              [&](const Extent& extent) {
                                extents.push_back(extent.Slice(from, from + count));
                                return extents.size() < kMaxCopiedExtents;
                              }));
  if (extents.size() == kMaxCopiedExtents) count = extents.back().end() - from;

  const uint64_t data_version = NextDataVersion(*file);
  ExtentEditor editor(call.transaction, *file);
  RETURN_IF_ERROR(editor.Punch(to, to + count));
  for (Extent& extent : extents) {
    extent.offset = extent.offset - from + to;
    extent.data_version = data_version;
    RETURN_IF_ERROR(editor.Write(std::move(extent)));
  }
  GrowTo(*file, to + count);
  call.response.set_count(count);
  RETURN_IF_ERROR(NoteWritten(call, *file, call.now));
  return FinishEdit(call, editor, *file);
}

}  // namespace millrace::metad
