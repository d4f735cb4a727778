#include "metad/audit/audit.h"

#include <set>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "common/error.h"
#include "common/stripes.h"
#include "metad/audit/namespace.h"
#include "metad/audit/tiers.h"
#include "metad/audit/usage.h"
#include "metad/store/database.h"
#include "metad/targets/redundancy.h"
#include "metad/targets/segment_pages.h"
#include "metad/targets/sparse_packs.h"
#include "proto/trees.pb.h"

namespace millrace::metad {
namespace {

class Auditor {
 public:
  explicit Auditor(const View& view) : view_(view) {}

  absl::StatusOr<Audit> Run(const Inventory* inventory);

 private:
  struct Blob {
    proto::StoredBlob stored;
    uint64_t live_bytes = 0;
    uint32_t holds = 0;
    bool is_deferred = false;
    bool is_listed_as_sparse = false;
  };

  // Calls `visit(first number, second number, record)` for a whole table.
  template <typename Record = proto::Counter, typename Visit>
  void Read(Table table, Visit visit) {
    status_.Update(view_.ForEach<Record>(table, [&](std::string_view key, const Record& record) {
      visit(KeyNumber(key, 0), KeyNumber(key, 1), record);
      return absl::OkStatus();
    }));
  }
  template <typename... Words>
  void Fault(const Words&... words) {
    audit_.faults.push_back(absl::StrCat(words...));
  }

  Blob* Find(uint64_t blob, uint64_t holder);
  void NoteExtent(uint64_t file, const proto::ExtentRecord& extent);
  void ReadFiles();
  void ReadSnapshots();
  void CheckReferences();
  void CheckBlobs();
  void CheckSegments();
  void CheckChunks(Inventory unclaimed);

  const View& view_;
  absl::Status status_;
  Audit audit_;
  std::map<uint64_t, Blob> blobs_;
  std::map<std::pair<uint64_t, uint64_t>, int64_t> references_;  // As they should be.
  std::map<uint64_t, uint64_t> manifests_;                       // To their directories.
  std::map<uint64_t, int64_t> snapshot_counts_;
};

Auditor::Blob* Auditor::Find(uint64_t blob, uint64_t holder) {
  const auto found = blobs_.find(blob);
  if (found != blobs_.end()) return &found->second;
  Fault("blob ", blob, " has no record, but ", holder, " uses it");
  return nullptr;
}

void Auditor::NoteExtent(uint64_t file, const proto::ExtentRecord& extent) {
  Blob* const blob = extent.blob() == 0 ? nullptr : Find(extent.blob(), file);
  if (blob == nullptr) return;
  if (extent.blob_offset() + extent.length() > PlainSize(blob->stored.record())) {
    Fault("an extent of inode ", file, " ends beyond blob ", extent.blob());
  }
  blob->live_bytes += extent.length();
  references_[{extent.blob(), file}] += static_cast<int64_t>(extent.length());
}

void Auditor::ReadFiles() {
  Read<proto::InodeRecord>(Table::kInodes, [&](uint64_t id, uint64_t, const auto& inode) {
    ++audit_.inodes;
    if (inode.has_sole_extent()) NoteExtent(id, inode.sole_extent());
    if (inode.manifest_in() != 0) manifests_[id] = inode.manifest_in();
    if (inode.attr().snapshot_count() != 0) snapshot_counts_[id] = inode.attr().snapshot_count();
  });
  Read<proto::ExtentRecord>(Table::kExtents, [&](uint64_t file, uint64_t, const auto& extent) {
    NoteExtent(file, extent);
  });
}

void Auditor::ReadSnapshots() {
  std::map<uint64_t, uint64_t> directories;
  std::set<uint64_t> holders;
  Read(Table::kSnapshotIds, [&](uint64_t id, uint64_t, const auto& directory) {
    directories[id] = directory.value();
    holders.insert(id);
  });
  Read<proto::Snapshot>(Table::kSnapshots,
                        [&](uint64_t directory, uint64_t id, const auto& snapshot) {
                          ++audit_.snapshots;
                          --snapshot_counts_[directory];
                          const auto listed = directories.extract(id);
                          if (!listed || listed.mapped() != directory)
                            Fault("snapshot ", id, " cannot be found by its id");
                          const auto manifest = manifests_.extract(snapshot.manifest());
                          if (!manifest || manifest.mapped() != directory)
                            Fault("snapshot ", id, " has no manifest");
                        });
  for (const auto& [id, directory] : directories) Fault("snapshot ", id, " has no record");
  for (const auto& [id, directory] : manifests_) Fault("manifest ", id, " has no snapshot");
  for (const auto& [directory, surplus] : snapshot_counts_) {
    if (surplus != 0) Fault("directory ", directory, " miscounts its snapshots");
  }
  Read(Table::kUnlisted, [&](uint64_t id, uint64_t, const auto&) {
    if (!holders.insert(id).second) Fault("snapshot ", id, " is both listed and unlisted");
  });
  Read<proto::HoldList>(Table::kHolds, [&](uint64_t snapshot, uint64_t, const auto& list) {
    if (!holders.contains(snapshot)) Fault("the holds of snapshot ", snapshot, " have outlived it");
    for (const uint64_t id : list.blobs()) {
      if (Blob* const blob = Find(id, snapshot)) ++blob->holds;
      if (!references_.emplace(std::pair(id, snapshot), 0).second) {
        Fault("snapshot ", snapshot, " holds blob ", id, " twice");
      }
    }
  });
}

void Auditor::CheckReferences() {
  Read(Table::kReferences, [&](uint64_t blob, uint64_t holder, const auto& bytes) {
    const auto wanted = references_.extract({blob, holder});
    if (!wanted || wanted.mapped() != bytes.value()) {
      Fault("the reference of ", holder, " to blob ", blob, " is not what it uses");
    }
  });
  for (const auto& [key, bytes] : references_) {
    Fault(key.second, " uses blob ", key.first, " without a reference");
  }
}

void Auditor::CheckSegments() {
  Read<proto::Segments>(Table::kSegments, [&](uint64_t id, uint64_t page, const auto&) {
    const auto blob = blobs_.find(id);
    if (blob == blobs_.end() || page >= SegmentPageCount(blob->second.stored.record())) {
      Fault("blob ", id, " has segments that it does not need");
    }
  });
  SegmentFinder finder(view_);
  for (const auto& [id, blob] : blobs_) {
    const proto::BlobRecord& record = blob.stored.record();
    if (record.plain_size() == 0) continue;
    const absl::StatusOr<SegmentTable> table = finder.Find(BlobId(id), {0, record.plain_size()});
    if (!table.ok() || table->stored() != ByteRange{0, record.size()}) {
      Fault("the segments of blob ", id, " do not describe it");
    }
  }
}

void Auditor::CheckBlobs() {
  Read(Table::kDeferred, [&](uint64_t serial, uint64_t, const auto& id) {
    const auto blob = blobs_.find(id.value());
    if (blob != blobs_.end() && blob->second.stored.deferred() == serial)
      blob->second.is_deferred = true;
  });
  Read(Table::kSparsePacks, [&](uint64_t id, uint64_t, const auto&) {
    if (Blob* const blob = Find(id, 0)) blob->is_listed_as_sparse = true;
  });
  for (const auto& [id, blob] : blobs_) {
    if (blob.stored.live_bytes() != blob.live_bytes || blob.stored.holds() != blob.holds) {
      Fault("blob ", id, " miscounts its references");
    }
    if (blob.is_deferred != (blob.live_bytes == 0 && blob.holds == 0)) {
      Fault("blob ", id, blob.is_deferred ? " is in use, but will" : " is unused, but will never",
            " be released");
    }
    if (blob.is_listed_as_sparse != IsSparsePack(blob.stored)) {
      Fault("the list of sparse packs is wrong about blob ", id);
    }
  }
  Read<proto::OrderRecord>(Table::kOrders, [&](uint64_t target, uint64_t, const auto& order) {
    const auto blob = blobs_.find(order.blob());
    if (blob == blobs_.end() || order.generation() < blob->second.stored.record().generation())
      return;
    const proto::Share share = ShareOf(blob->second.stored.record(), target);
    if (order.first_chunk() < share.end_chunk() &&
        order.keep().SerializeAsString() != share.SerializeAsString()) {
      Fault("there is an order to delete chunks that blob ", order.blob(), " needs");
    }
  });
  Read<proto::MoveRecord>(Table::kMoves, [&](uint64_t id, uint64_t, const auto& move) {
    const Blob* const blob = Find(id, 0);
    if (blob != nullptr && move.to().generation() != blob->stored.last_generation())
      Fault("the move of blob ", id, " is not its latest");
  });
  proto::BlobTotals totals;
  status_.Update(view_.Find(Key(Table::kSingles, Single::kBlobTotals), totals).status());
  if (totals.blobs() != blobs_.size()) Fault("the blobs are miscounted");
}

void Auditor::CheckChunks(Inventory unclaimed) {
  for (const auto& [id, blob] : blobs_) {
    const proto::BlobRecord& record = blob.stored.record();
    const Stripes stripes = Stripes::Of(record);
    for (uint32_t chunk = stripes.first_chunk; chunk < stripes.end_chunk(); ++chunk) {
      if (stripes.LengthOf(chunk) == 0) continue;
      for (const uint32_t target : TargetsOfChunk(record, chunk)) {
        const ChunkCopy copy{.target = TargetId(target), .blob = BlobId(id), .chunk = chunk};
        const auto held = unclaimed.extract(copy);
        if (!held || held.mapped() < stripes.LengthOf(chunk)) {
          audit_.missing.push_back(copy);
        }
      }
    }
  }
  const auto claim = [&](uint64_t target, uint64_t blob, uint32_t first_chunk) {
    const ChunkCopy first{.target = TargetId(target), .blob = BlobId(blob), .chunk = first_chunk};
    ChunkCopy last = first;
    last.chunk = UINT32_MAX;
    unclaimed.erase(unclaimed.lower_bound(first), unclaimed.upper_bound(last));
  };
  Read<proto::AllocationRecord>(Table::kAllocations,
                                [&](uint64_t blob, uint64_t, const auto& allocation) {
                                  for (const uint32_t target : allocation.record().targets())
                                    claim(target, blob, 0);
                                });
  Read<proto::OrderRecord>(Table::kOrders, [&](uint64_t target, uint64_t, const auto& order) {
    claim(target, order.blob(), order.first_chunk());
  });
  Read<proto::MoveRecord>(Table::kMoves, [&](uint64_t blob, uint64_t, const auto& move) {
    for (const uint32_t target : move.to().targets()) claim(target, blob, 0);
  });
  for (const auto& [copy, length] : unclaimed) audit_.leaked.push_back(copy);
}

absl::StatusOr<Audit> Auditor::Run(const Inventory* inventory) {
  Read<proto::StoredBlob>(Table::kBlobs, [&](uint64_t id, uint64_t, const auto& blob) {
    if (blob.record().id() != id || !IsWellFormed(blob.record())) {
      return Fault("the record of blob ", id, " is malformed");
    }
    blobs_[id].stored = blob;
  });
  audit_.blobs = blobs_.size();
  status_.Update(AuditNamespace(view_, audit_.faults));
  status_.Update(AuditUsage(view_, audit_.faults));
  ReadFiles();
  ReadSnapshots();
  CheckReferences();
  CheckBlobs();
  CheckSegments();
  status_.Update(AuditTiers(view_, audit_.faults));
  if (inventory != nullptr) CheckChunks(*inventory);
  for (const Table table : {Table::kNameless, Table::kUnlisted, Table::kDeferred, Table::kOrders,
                            Table::kAllocations, Table::kMoves}) {
    Read(table, [&](uint64_t, uint64_t, const auto&) { ++audit_.chores; });
  }
  Read<proto::DiscardRecord>(Table::kDiscards,
                             [&](uint64_t, uint64_t, const auto&) { ++audit_.chores; });
  RETURN_IF_ERROR(status_);
  return std::move(audit_);
}

}  // namespace

absl::StatusOr<Audit> AuditStore(const View& view, const Inventory* inventory) {
  return Auditor(view).Run(inventory);
}

absl::StatusOr<Audit> AuditDatabase(const std::filesystem::path& path, const Inventory& inventory) {
  ASSIGN_OR_RETURN(const auto database, Database::Open(path, {}));
  return AuditStore(database->latest(), &inventory);
}

}  // namespace millrace::metad
