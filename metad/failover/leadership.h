// One term of one metad: the database and the journal that its Core works on.
//
// A batch goes into the overlay at once. A sync sends all that is new there to etcd as one group.
// What etcd has committed is applied to the replica a little later. Each write of the head extends
// the term by a tenure, counted from before it was sent. Standbys count theirs from after they have
// seen it, so no two terms overlap, whatever the clocks read.
#pragma once

#include <memory>
#include <mutex>

#include "common/clock.h"
#include "common/limits.h"
#include "metad/failover/overlay.h"
#include "metad/failover/replica.h"
#include "metad/failover/shared_log.h"

namespace millrace::metad {

inline constexpr absl::Duration kTenure = absl::Seconds(4);

// An election that was won.
struct Mandate {
  proto::JournalHead head;  // As it was written.
  absl::Time sent;
};

// Thread-safe.
class Leadership final : public Database, public Journal {
 public:
  static constexpr uint64_t kMaxUntrimmedBytes = 256 * kMiB;

  // The first three must outlive this, and nothing else may change the replica meanwhile.
  Leadership(SharedLog& log, Replica& replica, const Clock& clock, const Mandate& mandate);

  const View& latest() const override { return overlay_; }
  std::unique_ptr<View> Snapshot() const override { return overlay_.Snapshot(); }
  std::unique_ptr<View> SettledSnapshot() const override;
  Journal& log() override { return *this; }

  absl::Status Append(const Batch& batch) override;
  absl::Status Sync() override;  // Any failure ends the term.
  uint64_t position() const override { return overlay_.position(); }
  bool is_shared() const override { return true; }
  absl::Status CheckAuthority() const override;

  // Applies what etcd has committed. Call it often, and after the term. A failure ends that.
  absl::Status Settle() const;
  // Extends the term, if that is due. Call it several times a second.
  void Renew();
  absl::Status Trim(uint64_t limit = kMaxUntrimmedBytes);
  // Ends the term, and lets the next begin at once.
  void Resign();

 private:
  absl::Status End(const absl::Status& why) const;  // Gives the first reason.
  // These two need writing_.
  absl::Status WriteHead(proto::JournalHead head, const SharedLog::Change& change);
  absl::Status WriteGroup(std::string_view group, const proto::JournalMark& end);

  SharedLog& log_;
  Replica& replica_;
  const Clock& clock_;
  mutable Overlay overlay_;
  mutable std::mutex settling_;

  std::mutex writing_;
  proto::JournalHead head_;  // Guarded by writing_.

  mutable std::mutex mutex_;
  absl::Time renewed_;         // Guarded by mutex_.
  absl::Status last_failure_;  // Guarded by mutex_. Of etcd, since the last renewal.
  mutable std::vector<std::string> committed_;  // Guarded by mutex_. Not yet applied.
  proto::JournalMark committed_end_;            // Guarded by mutex_.
  mutable absl::Status unsettled_;              // Guarded by settling_.
  mutable absl::Status ended_;                  // Guarded by mutex_.
};

}  // namespace millrace::metad
