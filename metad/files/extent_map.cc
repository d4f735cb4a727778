#include "metad/files/extent_map.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "common/limits.h"

namespace millrace::metad {
namespace {

absl::StatusOr<Extent> Decode(proto::ExtentRecord record, const proto::Attr& file,
                              uint64_t offset) {
  if (record.length() == 0 || offset >= file.size() || record.length() > file.size() - offset ||
      record.data().size() != (record.blob() == 0 ? record.length() : 0)) {
    return Damaged(Key(Table::kExtents, file.inode(), offset));
  }
  return Extent{.offset = offset,
                .length = record.length(),
                .blob = BlobId(record.blob()),
                .blob_offset = record.blob_offset(),
                .data = std::move(*record.mutable_data()),
                .data_version = record.data_version()};
}

proto::ExtentRecord Encode(Extent extent) {
  proto::ExtentRecord record;
  record.set_length(extent.length);
  record.set_blob(extent.blob.value());
  record.set_blob_offset(extent.blob_offset);
  record.set_data(std::move(extent.data));
  record.set_data_version(extent.data_version);
  return record;
}

bool CanMerge(const Extent& left, const Extent& right) {
  if (left.end() != right.offset || left.blob != right.blob) return false;
  return left.blob ? left.blob_offset + left.length == right.blob_offset
                   : left.length + right.length <= kMaxInlineExtent;
}

}  // namespace

Extent Extent::Slice(uint64_t from, uint64_t to) const {
  const uint64_t skipped = std::max(from, offset) - offset;
  const uint64_t kept = std::min(to, end()) - offset - skipped;
  return {.offset = offset + skipped,
          .length = kept,
          .blob = blob,
          .blob_offset = blob ? blob_offset + skipped : 0,
          .data = blob ? std::string() : data.substr(skipped, kept),
          .data_version = data_version};
}

void ToWire(Extent extent, proto::Extent& wire) {
  wire.set_offset(extent.offset);
  wire.set_length(extent.length);
  wire.set_blob(extent.blob.value());
  wire.set_blob_offset(extent.blob_offset);
  if (!extent.blob) wire.set_data(std::move(extent.data));
}

Extent FromWire(const proto::Extent& wire, uint64_t base, uint64_t data_version) {
  return {.offset = base + wire.offset(),
          .length = wire.length(),
          .blob = BlobId(wire.blob()),
          .blob_offset = wire.blob() != 0 ? wire.blob_offset() : 0,
          .data = wire.data(),
          .data_version = data_version};
}

absl::Status ScanExtents(const View& view, const proto::InodeRecord& file, uint64_t begin,
                         uint64_t end, absl::FunctionRef<bool(Extent&)> visit) {
  const proto::Attr& attr = file.attr();
  begin = std::max(begin, file.freed_up_to());
  end = std::min(end, attr.size());
  if (begin >= end) return absl::OkStatus();

  if (file.has_sole_extent()) {
    if (file.extent_offsets_size() != 1) return Damaged(Key(Table::kInodes, attr.inode()));
    ASSIGN_OR_RETURN(Extent extent, Decode(file.sole_extent(), attr, file.extent_offsets(0)));
    if (extent.offset < end && extent.end() > begin) visit(extent);
    return absl::OkStatus();
  }

  uint64_t unseen = attr.extent_count();
  const auto take = [&](std::string_view key, std::string_view value) -> absl::StatusOr<bool> {
    proto::ExtentRecord record;
    if (!record.ParseFromString(value)) return Damaged(key);
    ASSIGN_OR_RETURN(Extent extent, Decode(std::move(record), attr, KeyNumber(key, 1)));
    const bool is_last = --unseen == 0 || extent.end() >= end;
    return (extent.end() <= begin || visit(extent)) && !is_last;
  };
  const auto key_at = [&](uint64_t offset) { return Key(Table::kExtents, attr.inode(), offset); };
  if (attr.extent_count() > kFewExtents) {
    return view.ScanFromBefore(key_at(file.freed_up_to()), key_at(begin), key_at(end), take);
  }

  const auto& offsets = file.extent_offsets();
  if (std::cmp_not_equal(offsets.size(), unseen)) return Damaged(Key(Table::kInodes, attr.inode()));
  std::string value;
  for (int i = 0; i < offsets.size() && offsets[i] < end; ++i) {
    if (i + 1 < offsets.size() && offsets[i + 1] <= begin) continue;
    const std::string key = key_at(offsets[i]);
    ASSIGN_OR_RETURN(const bool found, view.Get(key, value));
    if (!found) return Damaged(key);
    ASSIGN_OR_RETURN(const bool more, take(key, value));
    if (!more) break;
  }
  return absl::OkStatus();
}

void PutExtents(Transaction& transaction, proto::InodeRecord& file, std::span<Extent> extents) {
  proto::Attr& attr = *file.mutable_attr();
  attr.set_extent_count(extents.size());
  for (Extent& extent : extents) {
    const uint64_t offset = extent.offset;
    attr.set_mapped_bytes(attr.mapped_bytes() + extent.length);
    if (extents.size() <= kFewExtents) file.add_extent_offsets(offset);
    if (extents.size() == 1 && extent.blob) {
      *file.mutable_sole_extent() = Encode(std::move(extent));
    } else {
      transaction.Put(Key(Table::kExtents, attr.inode(), offset), Encode(std::move(extent)));
    }
  }
}

absl::Status ExtentEditor::Load(uint64_t begin, uint64_t end, bool doomed) {
  const auto take = [&](Extent& extent) {
    const uint64_t offset = extent.offset;
    const bool fresh =
        stored_.try_emplace(offset, Stored{.length = extent.length, .blob = extent.blob}).second;
    if (fresh && !(doomed && offset >= begin && extent.end() <= end)) {
      window_.emplace(offset, Edited{.extent = std::move(extent)});
    }
    return true;
  };
  return ScanExtents(transaction_.view(), file_.before(), begin == 0 ? 0 : begin - 1, end + 1,
                     take);
}

ExtentEditor::Window::iterator ExtentEditor::FirstEndingAfter(uint64_t offset) {
  const auto next = window_.upper_bound(offset);
  const bool inside = next != window_.begin() && std::prev(next)->second.extent.end() > offset;
  return inside ? std::prev(next) : next;
}

void ExtentEditor::Insert(Extent extent) {
  const uint64_t offset = extent.offset;
  window_.insert_or_assign(offset, Edited{.extent = std::move(extent), .dirty = true});
}

void ExtentEditor::MergeWithNext(Window::iterator left) {
  const auto right = std::next(left);
  Extent& merged = left->second.extent;
  if (right == window_.end() || !CanMerge(merged, right->second.extent)) return;
  merged.length += right->second.extent.length;
  merged.data += right->second.extent.data;
  // The later stamp can only make a compaction replace less than it might.
  merged.data_version = std::max(merged.data_version, right->second.extent.data_version);
  left->second.dirty = true;
  window_.erase(right);
}

absl::Status ExtentEditor::Punch(uint64_t begin, uint64_t end) {
  if (begin >= end) return absl::OkStatus();
  RETURN_IF_ERROR(Load(begin, end, /*doomed=*/true));
  for (auto at = FirstEndingAfter(begin); at != window_.end() && at->first < end;) {
    const Extent cut = std::move(at->second.extent);
    at = window_.erase(at);
    if (cut.offset < begin) Insert(cut.Slice(cut.offset, begin));
    if (cut.end() > end) Insert(cut.Slice(end, cut.end()));
  }
  return absl::OkStatus();
}

absl::Status ExtentEditor::Write(Extent extent) {
  const uint64_t offset = extent.offset;
  RETURN_IF_ERROR(Punch(offset, extent.end()));
  Insert(std::move(extent));
  const auto written = window_.find(offset);
  MergeWithNext(written);
  if (written != window_.begin()) MergeWithNext(std::prev(written));
  return absl::OkStatus();
}

absl::Status ExtentEditor::Rewrite(const Extent& extent) {
  RETURN_IF_ERROR(Load(extent.offset, extent.end(), /*doomed=*/false));
  std::vector<std::pair<uint64_t, uint64_t>> unchanged;
  for (auto at = FirstEndingAfter(extent.offset); at != window_.end() && at->first < extent.end();
       ++at) {
    const Extent& old = at->second.extent;
    if (old.data_version > extent.data_version) continue;
    if (!unchanged.empty() && unchanged.back().second == old.offset) {
      unchanged.back().second = old.end();
    } else {
      unchanged.emplace_back(old.offset, old.end());
    }
  }
  for (const auto& [begin, end] : unchanged) RETURN_IF_ERROR(Write(extent.Slice(begin, end)));
  return absl::OkStatus();
}

absl::Status ExtentEditor::ListOffsets(proto::InodeRecord& record) const {
  auto& offsets = *record.mutable_extent_offsets();
  offsets.Clear();
  const uint64_t count = record.attr().extent_count();
  if (count > kFewExtents) return absl::OkStatus();
  for (const auto& [offset, edited] : window_) offsets.Add(offset);
  const auto is_short = [&] { return std::cmp_less(offsets.size(), count); };
  const auto keep = [&](uint64_t offset) {
    if (!stored_.contains(offset)) offsets.Add(offset);
    return is_short();
  };
  const proto::InodeRecord& before = file_.before();
  for (const uint64_t offset : before.extent_offsets()) keep(offset);
  if (is_short()) {
    RETURN_IF_ERROR(ScanExtents(transaction_.view(), before, 0, kMaxFileSize,
                                [&](Extent& extent) { return keep(extent.offset); }));
  }
  std::ranges::sort(offsets);
  return absl::OkStatus();
}

void ExtentEditor::MoveSoleExtent(proto::InodeRecord& record) {
  const uint64_t offset = record.extent_offsets(0);
  const auto now = window_.find(offset);
  if (!stored_.contains(offset) || (now != window_.end() && !now->second.dirty)) {
    transaction_.Put(Key(Table::kExtents, file_.id(), offset), record.sole_extent());
  }
  record.clear_sole_extent();
}

absl::StatusOr<BlobUseChanges> ExtentEditor::Finish() {
  proto::InodeRecord& record = file_.Amend();
  const bool had_keys = !record.has_sole_extent();
  if (!had_keys) {
    if (record.extent_offsets_size() != 1) return Damaged(Key(Table::kInodes, file_.id()));
    MoveSoleExtent(record);
  }
  proto::Attr& attr = *record.mutable_attr();
  BlobUseChanges changes;
  const auto count = [&](int64_t sign, BlobId blob, uint64_t length) {
    const int64_t bytes = sign * static_cast<int64_t>(length);
    attr.set_extent_count(attr.extent_count() + sign);
    attr.set_mapped_bytes(attr.mapped_bytes() + bytes);
    if (blob) changes[blob] += bytes;
  };
  for (const auto& [offset, stored] : stored_) {
    const auto now = window_.find(offset);
    if (now == window_.end() && had_keys)
      transaction_.Delete(Key(Table::kExtents, file_.id(), offset));
    if (now == window_.end() || now->second.dirty) count(-1, stored.blob, stored.length);
  }
  const bool is_sole = file_.before().attr().extent_count() == 0 && window_.size() == 1 &&
                       window_.begin()->second.extent.blob;
  for (auto& [offset, edited] : window_) {
    if (!edited.dirty) continue;
    count(1, edited.extent.blob, edited.extent.length);
    if (is_sole) {
      *record.mutable_sole_extent() = Encode(std::move(edited.extent));
      break;
    }
    transaction_.Put(Key(Table::kExtents, file_.id(), offset), Encode(std::move(edited.extent)));
  }
  RETURN_IF_ERROR(ListOffsets(record));
  std::erase_if(changes, [](const auto& change) { return change.second == 0; });
  return changes;
}

}  // namespace millrace::metad
