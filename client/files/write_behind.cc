#include "client/files/write_behind.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/clock.h"
#include "common/error.h"
#include "common/warning.h"

namespace millrace::client {

absl::Status WriteBehind::Write(Context& context, std::optional<uint64_t> offset,
                                std::span<const char> bytes, uint64_t failures_seen) {
  ASSIGN_OR_RETURN(const Turn::Held turn, turn_.Take(context.patience));
  const bool append = !offset.has_value();
  if (batch_ != nullptr && (commit_ != nullptr || !batch_->Accepts(append, bytes.size()) ||
                            IsOld() || writer_.uid() != context.who.uid() ||
                            batch_->registration() != path_.metadata.session().registration())) {
    RETURN_IF_ERROR(Commit(context.patience, false, nullptr));
  }
  // Read before the check, so that a batch is never newer than the locks that it relies on.
  const uint64_t registration = path_.metadata.session().registration();
  RETURN_IF_ERROR(FailureSince(failures_seen));
  if (batch_ == nullptr) {
    batch_ =
        std::make_unique<WriteBatch>(path_, context, Overlay(nullptr)->attr, append, registration);
    writer_ = context.who;
    {
      const std::scoped_lock lock(mutex_);
      dirt_ = Dirt{.since = Clock::Real().Now(), .append = append};
    }
    listener_.OnDirty();
  }

  const uint64_t begin = offset.value_or(batch_->bytes_added());
  if (const absl::Status added = batch_->Add(begin, bytes, context.patience); !added.ok()) {
    if (ErrnoOf(added) == EINTR) return added;
    Fail(added);
    StartCommit(false);
    AwaitCommit(context.patience).IgnoreError();  // The next flush takes it up again.
    return added;
  }
  path_.job.NoteWritten(bytes.size());
  {
    const std::scoped_lock lock(mutex_);
    dirt_->begin = std::min(dirt_->begin, begin);
    dirt_->end = std::max(dirt_->end, begin + bytes.size());
    dirt_->mtime = Clock::Real().WallNanos();
  }
  // The write has been taken, so an interruption is no failure of it.
  if (path_.write_behind.Spent()) Commit(context.patience, false, nullptr).IgnoreError();
  return FailureSince(failures_seen);
}

absl::Status WriteBehind::Flush(Patience& patience, bool sync) {
  bool synced = false;
  if (IsDirty()) {
    ASSIGN_OR_RETURN(const Turn::Held turn, turn_.Take(patience));
    RETURN_IF_ERROR(Commit(patience, sync, &synced));
  }
  if (!sync || synced) return absl::OkStatus();
  proto::Request request;
  request.mutable_sync();
  return path_.metadata.session().Ask(std::move(request), patience).status();
}

absl::Status WriteBehind::FlushIfOld(Patience& patience) {
  if (!IsOld()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Turn::Held turn, turn_.Take(patience));
  return IsOld() ? Commit(patience, false, nullptr) : absl::OkStatus();
}

absl::Status WriteBehind::Commit(Patience& patience, bool sync, bool* synced) {
  if (batch_ != nullptr && commit_ == nullptr) {
    const absl::Status stored = batch_->Finish(patience);
    if (ErrnoOf(stored) == EINTR) return stored;
    if (!stored.ok()) Fail(stored);
    StartCommit(sync);
    if (synced != nullptr) *synced = sync && commit_ != nullptr;
  }
  return AwaitCommit(patience);
}

void WriteBehind::StartCommit(bool sync) {
  std::optional<proto::Request> request = batch_->TakeCommit();
  std::unique_lock lock(mutex_);
  if (!request) {
    dirt_.reset();
    lock.unlock();
    batch_.reset();
    return;
  }
  request->mutable_commit()->set_mtime(dirt_->mtime);
  request->mutable_commit()->set_sync(sync);
  lock.unlock();
  commit_ = path_.metadata.session().Start(*std::move(request), batch_->registration());
}

absl::Status WriteBehind::AwaitCommit(Patience& patience) {
  if (commit_ == nullptr) return absl::OkStatus();
  Session& session = path_.metadata.session();
  const absl::StatusOr<Answer> answer = session.Await(commit_, patience);
  if (ErrnoOf(answer.status()) == EINTR) return answer.status();
  const bool committed = answer.ok() && answer->node != nullptr;
  if (!committed) {
    Fail(answer.ok() ? Incomplete() : answer.status());
    batch_->Abandon();
  }
  session.Settle();
  CheckSession();

  std::unique_lock lock(mutex_);
  const NodePtr before = latest_;
  if (committed && answer->node->attr.version() >= before->attr.version()) latest_ = answer->node;
  if (committed) {
    last_reboot_ = answer->reboot;
    last_position_ = answer->response.position();
  }
  const bool append = std::exchange(dirt_, std::nullopt)->append;
  lock.unlock();
  if (committed) {
    listener_.OnCommitted({.who = writer_,
                           .before = before->attr,
                           .after = answer->node->attr,
                           .bytes = batch_->bytes_added(),
                           .append = append});
  }
  commit_.reset();
  batch_.reset();
  return absl::OkStatus();
}

bool WriteBehind::IsDirty() const {
  const std::scoped_lock lock(mutex_);
  return dirt_.has_value();
}

bool WriteBehind::IsOld() const {
  const std::scoped_lock lock(mutex_);
  return dirt_ && Clock::Real().Now() - dirt_->since >= kMaxAge;
}

bool WriteBehind::Touches(uint64_t begin, uint64_t end) const {
  const std::scoped_lock lock(mutex_);
  return dirt_ && (dirt_->append || (begin < dirt_->end && dirt_->begin < end));
}

bool WriteBehind::HasAppends() const {
  const std::scoped_lock lock(mutex_);
  return dirt_ && dirt_->append;
}

NodePtr WriteBehind::Overlay(NodePtr node) {
  const std::scoped_lock lock(mutex_);
  if (node != nullptr && (latest_ == nullptr || node->attr.version() >= latest_->attr.version())) {
    latest_ = std::move(node);
  }
  if (!dirt_ || dirt_->end == 0) return latest_;
  auto overlaid = std::make_shared<Node>(*latest_);
  proto::Attr& attr = overlaid->attr;
  if (!dirt_->append) attr.set_size(std::max(attr.size(), dirt_->end));
  // An estimate, but never 0: programs take a file without blocks for one large hole.
  attr.set_mapped_bytes(std::min(attr.size(), attr.mapped_bytes() + (dirt_->end - dirt_->begin)));
  attr.set_mtime(dirt_->mtime);
  attr.set_ctime(std::max(attr.ctime(), dirt_->mtime));
  return overlaid;
}

void WriteBehind::DependOn(uint64_t registration) {
  CheckSession();
  const std::scoped_lock lock(mutex_);
  needed_registration_ = registration;
}

void WriteBehind::CheckSession() {
  Session& session = path_.metadata.session();
  std::unique_lock lock(mutex_);
  if (needed_registration_ != 0 && needed_registration_ != session.registration()) {
    needed_registration_ = 0;
    ++failures_;
    last_failure_ =
        Error(EIO, "the file's locks were lost while this client was cut off from metad");
  }
  if (last_position_ == 0 || !session.WasLost(last_reboot_, last_position_)) return;
  last_position_ = 0;
  lock.unlock();
  Fail(Error(EIO, "writes that had not been synced were lost when metad's machine went down"));
}

absl::Status WriteBehind::UnreportedFailure() {
  CheckSession();
  const std::scoped_lock lock(mutex_);
  return unreported_ ? last_failure_ : absl::OkStatus();
}

void WriteBehind::NoteReported() {
  const std::scoped_lock lock(mutex_);
  unreported_ = false;
}

absl::Status WriteBehind::Fence(Context& context, uint64_t failures_seen) {
  context.registration = path_.metadata.session().registration();
  return FailureSince(failures_seen);
}

uint64_t WriteBehind::failures() {
  CheckSession();
  const std::scoped_lock lock(mutex_);
  return failures_;
}

absl::Status WriteBehind::FailureSince(uint64_t failures_seen) {
  CheckSession();
  const std::scoped_lock lock(mutex_);
  return failures_ == failures_seen ? absl::OkStatus() : last_failure_;
}

void WriteBehind::Fail(const absl::Status& cause) {
  // Programs know what to do about these. Anything else is a failure of the file system.
  const int code = ErrnoOf(cause);
  const bool telling = code == ENOSPC || code == EDQUOT || code == EFBIG || code == EACCES;
  std::unique_lock lock(mutex_);
  ++failures_;
  unreported_ = true;
  last_failure_ = Error(telling ? code : EIO, cause.message());
  const uint64_t inode = latest_->attr.inode();
  lock.unlock();
  Warn(absl::StrCat("cannot write to inode ", inode, ": ", cause.message()));
  listener_.OnFailure();
}

}  // namespace millrace::client
