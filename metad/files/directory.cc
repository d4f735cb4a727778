#include "metad/files/directory.h"

#include <sys/stat.h>

#include <algorithm>

#include "metad/files/siphash.h"

namespace millrace::metad {
namespace {

using Entry = proto::EntryBucket::Entry;

constexpr int kSlotBits = 8;
constexpr uint32_t kSlots = 1 << kSlotBits;

// Never 0, as the cursors below 3 are the client's.
uint64_t HashOf(const proto::StoreHeader& header, std::string_view name) {
  const uint64_t hash = SipHash(header.name_key_low(), header.name_key_high(), name);
  return std::max<uint64_t>(1, hash >> (64 - header.name_hash_bits()));
}

absl::Status SetInBucket(proto::EntryBucket& bucket, std::string_view name, InodeId inode,
                         uint32_t mode) {
  auto& entries = *bucket.mutable_entries();
  auto entry = std::find_if(entries.begin(), entries.end(),
                            [&](const Entry& other) { return other.name() == name; });
  if (!inode) {
    if (entry != entries.end()) entries.erase(entry);
    return absl::OkStatus();
  }
  if (entry == entries.end()) {
    int slot = 0;
    while (slot < entries.size() && std::cmp_equal(entries[slot].slot(), slot)) ++slot;
    if (std::cmp_equal(slot, kSlots)) return Error(ENOSPC, "too many names share a hash");
    entries.Add();
    for (int i = entries.size() - 1; i > slot; --i) entries.SwapElements(i, i - 1);
    entry = entries.begin() + slot;
    entry->set_name(name);
    entry->set_slot(slot);
  }
  entry->set_inode(inode.value());
  entry->set_type(mode & S_IFMT);
  return absl::OkStatus();
}

void WriteBucket(Transaction& transaction, std::string key, const proto::EntryBucket& bucket) {
  if (bucket.entries().empty()) {
    transaction.Delete(std::move(key));
  } else {
    transaction.Put(std::move(key), bucket);
  }
}

}  // namespace

proto::InodeRecord::Home HomeIn(const proto::InodeRecord& directory) {
  proto::InodeRecord::Home home;
  home.set_directory(directory.replaces() != 0 ? directory.replaces() : directory.attr().inode());
  const uint64_t listed_in = EntriesId(directory).value();
  home.set_listed_in(listed_in == home.directory() ? 0 : listed_in);
  return home;
}

void PlaceUnder(const proto::InodeRecord& directory, std::string_view name,
                proto::InodeRecord& child) {
  const proto::InodeRecord::Home home = HomeIn(directory);
  child.mutable_attr()->set_parent(home.directory());
  child.set_listed_in(home.listed_in());
  if (S_ISDIR(child.attr().mode())) child.set_name(name);
}

void CountEntries(proto::InodeRecord& directory, int64_t entries, int subdirectories) {
  proto::Attr& attr = *directory.mutable_attr();
  attr.set_size(attr.size() + entries);
  if (attr.nlink() == 0) {
    directory.set_subdirectories(directory.subdirectories() + subdirectories);
  } else {
    attr.set_nlink(attr.nlink() + subdirectories);
  }
}

absl::StatusOr<EntryPlace> EntryPlace::Find(Transaction& transaction, InodeId entries_id,
                                            std::string_view name) {
  EntryPlace place;
  place.transaction_ = &transaction;
  place.name_ = name;
  place.key_ = Key(Table::kEntries, entries_id, HashOf(transaction.store().header(), name));
  RETURN_IF_ERROR(transaction.view().Find(place.key_, place.bucket_).status());
  for (const Entry& entry : place.bucket_.entries()) {
    if (entry.name() == name) place.inode_ = InodeId(entry.inode());
  }
  return place;
}

absl::Status EntryPlace::Set(const Inode* inode) {
  // The two names of a rename may share the bucket.
  for (const Write& write : transaction_->batch()) {
    if (write.key == key_ && !bucket_.ParseFromString(write.value.value_or(""))) {
      return Damaged(key_);
    }
  }
  RETURN_IF_ERROR(inode == nullptr
                      ? SetInBucket(bucket_, name_, InodeId(), 0)
                      : SetInBucket(bucket_, name_, inode->id(), inode->attr().mode()));
  WriteBucket(*transaction_, key_, bucket_);
  return absl::OkStatus();
}

absl::StatusOr<EntryEditor::Place> EntryEditor::Find(InodeId entries_id, std::string_view name,
                                                     bool was_empty) {
  const uint64_t hash = HashOf(transaction_.store().header(), name);
  const auto [at, is_new] = buckets_.try_emplace({entries_id, hash});
  Edited& edited = at->second;
  if (is_new && !was_empty) {
    const absl::Status read =
        transaction_.view().Find(Key(Table::kEntries, entries_id, hash), edited.bucket).status();
    if (!read.ok()) {
      buckets_.erase(at);
      return read;
    }
  }
  Place place{.bucket = &edited.bucket, .dirty = &edited.dirty, .name = name};
  for (const Entry& entry : edited.bucket.entries()) {
    if (entry.name() != name) continue;
    place.inode = InodeId(entry.inode());
    place.type = entry.type();
  }
  return place;
}

absl::Status EntryEditor::Set(const Place& place, InodeId inode, uint32_t mode) {
  *place.dirty = true;
  return SetInBucket(*place.bucket, place.name, inode, mode);
}

void EntryEditor::Finish() {
  for (const auto& [key, edited] : buckets_) {
    if (!edited.dirty) continue;
    WriteBucket(transaction_, Key(Table::kEntries, key.first, key.second), edited.bucket);
  }
}

absl::Status ScanEntries(const View& view, const proto::InodeRecord& directory, uint64_t cursor,
                         EntryVisitor visit) {
  uint64_t unseen = directory.attr().size();
  if (unseen == 0) return absl::OkStatus();
  proto::EntryBucket bucket;
  return view.Scan(Key(Table::kEntries, EntriesId(directory), cursor >> kSlotBits),
                   KeyAfter(Key(Table::kEntries, EntriesId(directory))),
                   [&](std::string_view key, std::string_view value) -> absl::StatusOr<bool> {
                     if (!bucket.ParseFromString(value)) return Damaged(key);
                     for (Entry& entry : *bucket.mutable_entries()) {
                       const uint64_t at = (KeyNumber(key, 1) << kSlotBits) | entry.slot();
                       if (at <= cursor) continue;
                       ASSIGN_OR_RETURN(const bool more, visit(at, entry));
                       if (!more || --unseen == 0) return false;
                     }
                     return true;
                   });
}

}  // namespace millrace::metad
