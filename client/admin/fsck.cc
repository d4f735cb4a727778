#include "client/admin/fsck.h"

#include <algorithm>
#include <set>
#include <span>
#include <utility>

#include "client/admin/chunk_probe.h"
#include "client/admin/relocation.h"
#include "client/admin/tier_search.h"
#include "common/error.h"
#include "common/stripes.h"

namespace millrace::admin {
namespace {

using Verdict = CopyCheck::Verdict;

constexpr size_t kBlobsPerBatch = 256;
constexpr size_t kCopiesPerMend = 4096;
constexpr size_t kBlobsPerSearch = 100'000;
constexpr size_t kMaxNamedFiles = 10'000;
constexpr size_t kMaxCopiesToMend = 4'000'000;  // A further run reports the rest.
constexpr int kMaxLooks = 10;                   // At a blob that keeps moving.

template <typename Item, typename Visit>
absl::Status InBatches(const std::vector<Item>& items, size_t size, Visit visit) {
  for (size_t start = 0; start < items.size(); start += size) {
    RETURN_IF_ERROR(visit(std::span(items).subspan(start, std::min(size, items.size() - start))));
  }
  return absl::OkStatus();
}

std::vector<CopyCheck> CopiesOf(const proto::BlobRecord& blob, bool whole) {
  std::vector<CopyCheck> copies;
  if (!IsWellFormed(blob)) return copies;  // The audit has said so.
  const Stripes stripes = Stripes::Of(blob);
  const auto offloaded = blob.has_tier() ? std::make_shared<proto::BlobRecord>(blob) : nullptr;
  for (uint32_t chunk = stripes.first_chunk; chunk < stripes.end_chunk(); ++chunk) {
    const uint32_t length = stripes.LengthOf(chunk);
    if (length == 0) continue;
    const uint32_t offset = whole ? 0 : RoundDown(length - 1, kFrameSize);
    // An object is there or not as a whole.
    if (offloaded != nullptr && (whole || chunk + 1 == stripes.end_chunk())) {
      copies.push_back({.blob = blob.id(),
                        .chunk = chunk,
                        .offset = offset,
                        .length = length - offset,
                        .offloaded = offloaded});
    }
    for (const uint32_t target : TargetsOfChunk(blob, chunk)) {
      copies.push_back({.blob = blob.id(),
                        .chunk = chunk,
                        .target = target,
                        .offset = offset,
                        .length = length - offset});
    }
  }
  return copies;
}

// A blob, and those of its copies that have not been seen to be good.
struct Suspect {
  bool IsLost() const {
    if (blob.has_tier()) return true;
    const Stripes stripes = Stripes::Of(blob);
    std::map<uint32_t, uint32_t> losses;
    return std::ranges::any_of(copies, [&](const CopyCheck& copy) {
      return ++losses[(copy.chunk - stripes.first_chunk) / stripes.stripe_chunks()] >
             LossesSurvived(blob);
    });
  }

  proto::BlobRecord blob;
  std::vector<CopyCheck> copies;
  int looks = 0;  // Under this record.
};

using Suspects = std::map<uint64_t, Suspect>;

// One pass over the cluster. It changes nothing.
class Inspection {
 public:
  Inspection(Administrator& metad, const FsckOptions& options)
      : metad_(metad), options_(options), probe_(metad.config()) {}

  absl::Status Run() {
    proto::AdminRequest request;
    request.mutable_check_metadata();
    ASSIGN_OR_RETURN(const proto::AdminReply checked, metad_.Ask(request));
    findings_.audit = checked.audit();
    RETURN_IF_ERROR(LearnTargets());
    RETURN_IF_ERROR(probe_.PingAll());
    for (request.mutable_list_blobs();;) {
      ASSIGN_OR_RETURN(const std::vector<proto::BlobRecord> page, ListBlobs(request));
      if (page.empty()) break;
      request.mutable_list_blobs()->set_after(page.back().id());
      RETURN_IF_ERROR(InBatches(page, kBlobsPerBatch, [&](auto blobs) { return Inspect(blobs); }));
    }
    findings_.silent_targets = probe_.Silent();
    targets_at_end_ = probe_.count();
    return absl::OkStatus();
  }

  // Better records for those of the blobs that lie elsewhere.
  absl::StatusOr<proto::Mend> Search(std::span<const uint64_t> ids) {
    proto::AdminRequest request;
    request.mutable_list_blobs()->mutable_only()->Add(ids.begin(), ids.end());
    ASSIGN_OR_RETURN(const std::vector<proto::BlobRecord> blobs, ListBlobs(request));
    ASSIGN_OR_RETURN(const std::vector<Holdings> holdings, probe_.List(blobs));
    if (!probe_.Silent().empty()) findings_.silent_targets = probe_.Silent();
    proto::Mend mend;
    for (size_t i = 0; i < blobs.size(); ++i) {
      if (auto found = Relocate(blobs[i], holdings[i])) *mend.add_found() = *std::move(found);
    }
    return mend;
  }

  const Findings& findings() const { return findings_; }
  ChunkProbe& probe() { return probe_; }

  // The lost blobs, but for those of which S3 has only failed to answer.
  std::set<uint64_t> MissedBlobs() const {
    std::set<uint64_t> missed(findings_.lost_blobs.begin(), findings_.lost_blobs.end());
    for (const uint64_t blob : out_of_reach_) missed.erase(blob);
    return missed;
  }

  // Whether every search has reached every target.
  bool searched_all() const {
    return findings_.silent_targets.empty() && probe_.count() == targets_at_end_;
  }

  // A silent target's copies are not among them: metad decides when to give up on those.
  const std::vector<CopyCheck>& copies_to_mend() const { return copies_to_mend_; }

 private:
  absl::StatusOr<std::vector<proto::BlobRecord>> ListBlobs(const proto::AdminRequest& request) {
    ASSIGN_OR_RETURN(const proto::AdminReply reply, metad_.Ask(request));
    // These records may name targets that have only just joined.
    RETURN_IF_ERROR(LearnTargets());
    return std::vector(reply.blobs().begin(), reply.blobs().end());
  }

  absl::Status LearnTargets() {
    ASSIGN_OR_RETURN(const proto::ClusterStatus status, metad_.Status());
    probe_.Update(status);
    return absl::OkStatus();
  }

  absl::Status Inspect(std::span<const proto::BlobRecord> blobs) {
    Suspects suspects;
    for (const proto::BlobRecord& blob : blobs) {
      Suspect& suspect =
          suspects[blob.id()] = {.blob = blob, .copies = CopiesOf(blob, options_.data)};
      findings_.chunks += suspect.copies.size();
      if (blob.has_tier()) ++findings_.offloaded_blobs;
    }
    for (int look = 1; !suspects.empty(); ++look) {
      RETURN_IF_ERROR(LookAt(suspects));
      if (!suspects.empty()) RETURN_IF_ERROR(Reconsider(suspects, /*is_last=*/look == kMaxLooks));
    }
    blobs_checked_ += blobs.size();
    if (options_.on_check) options_.on_check(blobs_checked_, findings_.audit.blobs());
    return absl::OkStatus();
  }

  // Drops the copies that are good, and the blobs that have no others.
  absl::Status LookAt(Suspects& suspects) {
    std::vector<CopyCheck> copies;
    for (auto& [id, suspect] : suspects) {
      copies.insert(copies.end(), suspect.copies.begin(), suspect.copies.end());
      suspect.copies.clear();
      ++suspect.looks;
    }
    RETURN_IF_ERROR(probe_.Check(copies));
    for (const CopyCheck& copy : copies) {
      if (copy.verdict != Verdict::kGood) suspects[copy.blob].copies.push_back(copy);
    }
    std::erase_if(suspects, [](const auto& entry) { return entry.second.copies.empty(); });
    return absl::OkStatus();
  }

  // Leaves only the suspects that need another look.
  absl::Status Reconsider(Suspects& suspects, bool is_last) {
    proto::AdminRequest request;
    for (const auto& [id, suspect] : suspects) request.mutable_list_blobs()->add_only(id);
    ASSIGN_OR_RETURN(const std::vector<proto::BlobRecord> blobs, ListBlobs(request));
    Suspects remaining;
    for (const proto::BlobRecord& blob : blobs) {
      Suspect& suspect = suspects[blob.id()];
      const bool has_moved = blob.generation() != suspect.blob.generation();
      if (is_last || (!has_moved && suspect.looks > 1)) {
        Record(suspect);
      } else if (has_moved) {
        remaining[blob.id()] = {.blob = blob, .copies = CopiesOf(blob, options_.data)};
      } else {
        remaining[blob.id()] = std::move(suspect);
      }
    }
    suspects = std::move(remaining);
    return absl::OkStatus();
  }

  void Record(const Suspect& suspect) {
    (suspect.IsLost() ? findings_.lost_blobs : findings_.degraded_blobs)
        .push_back(suspect.blob.id());
    if (const uint64_t tier = suspect.blob.tier().tier(); suspect.blob.has_tier()) {
      findings_.tier_failures[tier] = probe_.FailureIn(tier);
      if (suspect.copies.front().verdict == Verdict::kUnreachable)
        out_of_reach_.push_back(suspect.blob.id());
    }
    for (const CopyCheck& copy : suspect.copies) {
      ++(copy.verdict == Verdict::kBad ? findings_.bad_chunks : findings_.missing_chunks);
      if (copy.verdict != Verdict::kUnreachable && copy.offloaded == nullptr &&
          copies_to_mend_.size() < kMaxCopiesToMend) {
        copies_to_mend_.push_back(copy);
      }
    }
  }

  Administrator& metad_;
  const FsckOptions& options_;
  ChunkProbe probe_;
  Findings findings_;
  std::vector<CopyCheck> copies_to_mend_;
  std::vector<uint64_t> out_of_reach_;
  uint64_t blobs_checked_ = 0;
  size_t targets_at_end_ = 0;  // Of the pass.
};

// A whole run: a pass, and if asked for, repairs and further passes.
class FsckRun {
 public:
  FsckRun(Administrator& metad, const FsckOptions& options) : metad_(metad), options_(options) {}

  absl::StatusOr<FsckReport> Run() && {
    RETURN_IF_ERROR(InspectAnew());
    if (options_.repair && findings().audit.restored()) RETURN_IF_ERROR(CatchUp());
    // Until a restore is accepted, what seems bad may only be out of date.
    const bool may_repair = !findings().audit.restored() || report_.accepted_restore;
    if (options_.repair && may_repair) {
      RETURN_IF_ERROR(Repair());
      if (!report_.accepted_restore) RETURN_IF_ERROR(Salvage());
    }
    report_.findings = findings();
    if (report_.accepted_restore) report_.findings.audit.set_restored(false);
    RETURN_IF_ERROR(NameFiles(findings().lost_blobs, /*lost=*/true));
    RETURN_IF_ERROR(NameFiles(findings().degraded_blobs, /*lost=*/false));
    return std::move(report_);
  }

 private:
  const Findings& findings() const { return inspection_->findings(); }

  absl::Status InspectAnew() {
    inspection_ = std::make_unique<Inspection>(metad_, options_);
    return inspection_->Run();
  }

  absl::Status Send(proto::Mend mend) {
    proto::AdminRequest request;
    *request.mutable_mend() = std::move(mend);
    ASSIGN_OR_RETURN(const proto::AdminReply reply, metad_.Ask(std::move(request)));
    report_.warnings.insert(report_.warnings.end(), reply.warnings().begin(),
                            reply.warnings().end());
    return absl::OkStatus();
  }

  // Looks for the blobs on all targets, and tells metad of those that lie elsewhere.
  absl::Status Seek(const std::vector<uint64_t>& blobs) {
    return InBatches(blobs, kBlobsPerBatch, [&](std::span<const uint64_t> ids) -> absl::Status {
      ASSIGN_OR_RETURN(proto::Mend mend, inspection_->Search(ids));
      report_.relocated_blobs += mend.found_size();
      return mend.found().empty() ? absl::OkStatus() : Send(std::move(mend));
    });
  }

  // The same in the tiers. What a silent target may still have is not given up for an object.
  absl::Status SeekInTiers() {
    if (!findings().silent_targets.empty()) return absl::OkStatus();
    ASSIGN_OR_RETURN(
        const uint64_t adopted,
        SearchTiers(metad_, inspection_->probe(), inspection_->MissedBlobs(), report_.warnings));
    report_.relocated_blobs += adopted;
    return absl::OkStatus();
  }

  // A drive that has come back may have an older placement of what is lost, and so may a tier.
  absl::Status Salvage() {
    RETURN_IF_ERROR(Seek(findings().lost_blobs));
    RETURN_IF_ERROR(SeekInTiers());
    if (report_.relocated_blobs == 0) return absl::OkStatus();
    const size_t lost = findings().lost_blobs.size();
    RETURN_IF_ERROR(InspectAnew());
    // metad may have declined some.
    report_.relocated_blobs = lost - std::min(lost, findings().lost_blobs.size());
    return report_.relocated_blobs == 0 ? absl::OkStatus() : Repair();
  }

  // Tells a restored metad where its blobs have gone since the backup.
  absl::Status CatchUp() {
    RETURN_IF_ERROR(Seek(findings().lost_blobs));
    RETURN_IF_ERROR(Seek(findings().degraded_blobs));
    // A target that has not been searched may hold the only copy of a blob that has moved, and
    // would be told to delete it.
    const bool searched_all = inspection_->searched_all();
    if (report_.relocated_blobs > 0) RETURN_IF_ERROR(InspectAnew());
    if (!searched_all || !findings().silent_targets.empty()) return absl::OkStatus();
    const uint64_t on_targets = report_.relocated_blobs;
    RETURN_IF_ERROR(SeekInTiers());
    if (report_.relocated_blobs > on_targets) RETURN_IF_ERROR(InspectAnew());
    proto::Mend mend;
    mend.set_accept_restore(true);
    RETURN_IF_ERROR(Send(std::move(mend)));
    report_.accepted_restore = true;
    return absl::OkStatus();
  }

  absl::Status Repair() {
    if (findings().missing_chunks + findings().bad_chunks == 0) return absl::OkStatus();
    const auto report = [&](std::span<const CopyCheck> copies) {
      proto::Mend mend;
      for (const CopyCheck& copy : copies) {
        proto::ChunkCopy& bad = *mend.add_bad_copies();
        bad.set_blob(copy.blob);
        bad.set_chunk(copy.chunk);
        bad.set_target(copy.target);
      }
      report_.reported_chunks += copies.size();
      return Send(std::move(mend));
    };
    RETURN_IF_ERROR(InBatches(inspection_->copies_to_mend(), kCopiesPerMend, report));
    const auto has_ended = [](const proto::ClusterStatus& status) {
      return !status.work().surveying() && status.work().repair_blobs() == 0;
    };
    const absl::Status ended = AwaitWork(metad_, has_ended, options_.on_repair);
    if (ErrnoOf(ended) != kWorkIsStuck) RETURN_IF_ERROR(ended);
    report_.stuck_because = ended.message();
    return InspectAnew();
  }

  absl::Status NameFiles(const std::vector<uint64_t>& blobs, bool lost) {
    return InBatches(blobs, kBlobsPerSearch, [&](std::span<const uint64_t> ids) -> absl::Status {
      if (report_.files.size() >= kMaxNamedFiles) {
        report_.has_more_files = true;
        return absl::OkStatus();
      }
      proto::AdminRequest request;
      request.mutable_find_users()->mutable_blobs()->Add(ids.begin(), ids.end());
      ASSIGN_OR_RETURN(const proto::AdminReply reply, metad_.Ask(std::move(request)));
      for (const proto::BlobUser& user : reply.users()) report_.files[user.path()] |= lost;
      report_.has_more_files |= std::cmp_greater(reply.user_count(), reply.users_size());
      return absl::OkStatus();
    });
  }

  Administrator& metad_;
  const FsckOptions& options_;
  std::unique_ptr<Inspection> inspection_;  // The latest.
  FsckReport report_;
};

}  // namespace

absl::StatusOr<FsckReport> Fsck(Administrator& metad, const FsckOptions& options) {
  return FsckRun(metad, options).Run();
}

}  // namespace millrace::admin
