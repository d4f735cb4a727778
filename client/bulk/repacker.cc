#include "client/bulk/repacker.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "client/bulk/rewrite.h"
#include "common/error.h"
#include "common/warning.h"

namespace millrace::client {
namespace {

// Deletions come in runs, and a short-lived client should not take work that it will not finish.
constexpr std::chrono::seconds kDelay(2);
constexpr std::chrono::seconds kDelayAfterFailure(60);
constexpr int kMaxForeignPacks = 64;

}  // namespace

absl::StatusOr<bool> RewriteSparsePacks(const DataPath& path, Context& context,
                                        absl::FunctionRef<bool()> stop) {
  for (int foreign = 0; !stop();) {
    context.patience.NoteProgress();
    proto::Request request = context.NewRequest();
    request.set_want_leases(false);
    request.mutable_find_sparse_packs();
    ASSIGN_OR_RETURN(const Answer answer, path.metadata.Ask(context, std::move(request)));
    const proto::TreePage& page = answer.response.tree_page();
    if (!page.entries().empty()) {
      RETURN_IF_ERROR(RewriteFiles(path, context, page, Rewriting::kAlways));
    } else if (page.finished() || ++foreign == kMaxForeignPacks) {
      return foreign == 0;
    }
  }
  return Error(EINTR, "interrupted");
}

void Repacker::Enable(const proto::Credentials& who) {
  const std::scoped_lock lock(mutex_);
  who_ = who;
  enabled_ = true;
}

void Repacker::Wake() {
  const std::scoped_lock lock(mutex_);
  if (!enabled_ || stopping_) return;
  has_work_ = true;
  if (!thread_.joinable()) thread_ = std::thread([this] { Run(); });
  changed_.notify_all();
}

void Repacker::Stop() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  if (thread_.joinable()) thread_.join();
}

void Repacker::Run() {
  const auto stopping = [this] { return Stopping(); };
  std::unique_lock lock(mutex_);
  for (std::chrono::seconds delay = kDelay;;) {
    changed_.wait(lock, [&] { return has_work_ || stopping_; });
    if (changed_.wait_for(lock, delay, [&] { return stopping_; })) return;
    has_work_ = false;
    Context context{.who = who_, .patience = Patience(path_.timeout, stopping, {})};
    lock.unlock();
    const absl::StatusOr<bool> rewrote_all = RewriteSparsePacks(path_, context, stopping);
    const absl::Status& status = rewrote_all.status();
    if (ErrnoOf(status) == EROFS) return;  // The token is read-only.
    if (!status.ok() && ErrnoOf(status) != EINTR) {
      Warn(absl::StrCat("cannot rewrite a mostly dead pack: ", status.message()));
    }
    delay = rewrote_all.value_or(false) ? kDelay : kDelayAfterFailure;
    lock.lock();
  }
}

bool Repacker::Stopping() {
  const std::scoped_lock lock(mutex_);
  return stopping_;
}

}  // namespace millrace::client
