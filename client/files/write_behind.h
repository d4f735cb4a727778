// A client's buffered writes to one file, through all of its handles.
//
// There is one batch at a time: it is filled, stored and committed before the next begins, so the
// file changes in the order of the writes. Its chunks are on their way while it fills.
//
// If a batch is lost, the file counts a *failure*. Each handle remembers the count at which it was
// opened, and reports the loss for as long as it lives.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>

#include "client/files/data_path.h"
#include "client/files/turn.h"
#include "client/files/write_batch.h"

namespace millrace::client {

// Thread-safe.
class WriteBehind {
 public:
  // How long writes stay in the buffer when nobody flushes.
  static constexpr absl::Duration kMaxAge = absl::Milliseconds(750);

  struct Committed {
    const proto::Credentials& who;
    const proto::Attr& before;  // As last seen here.
    const proto::Attr& after;
    uint64_t bytes = 0;
    bool append = false;
  };

  class Listener {
   public:
    virtual ~Listener() = default;
    virtual void OnDirty() = 0;
    virtual void OnCommitted(const Committed& commit) = 0;
    virtual void OnFailure() = 0;
  };

  WriteBehind(const DataPath& path, Listener& listener) : path_(path), listener_(listener) {}

  // Without an offset it appends. It is refused if there have been more than `failures_seen`.
  absl::Status Write(Context& context, std::optional<uint64_t> offset, std::span<const char> bytes,
                     uint64_t failures_seen);

  // Commits what is buffered. It fails only if it cannot tell what became of it: a loss is counted
  // as a failure instead. With `sync`, it also makes all of the client's commits durable.
  absl::Status Flush(Patience& patience, bool sync = false);
  absl::Status FlushIfOld(Patience& patience);

  // Whether [begin, end) may read differently once the buffer is committed.
  bool Touches(uint64_t begin, uint64_t end) const;
  bool HasAppends() const;

  // The newest known state of the file, with the size and times that the buffer will give it.
  // `node` may be null, if the file has been described before.
  NodePtr Overlay(NodePtr node);

  // From now on, the end of this registration is a failure too: a lock has been lost with it.
  // 0 takes that back.
  void DependOn(uint64_t registration);

  uint64_t failures();
  absl::Status FailureSince(uint64_t failures_seen);

  // The last failure, unless a writer has flushed or gone since, and so has had its chance to hear.
  absl::Status UnreportedFailure();
  void NoteReported();

  // FailureSince, for a change that is not buffered. It ties `context` to the current registration,
  // so that the change cannot outlast a lock that it relies on.
  absl::Status Fence(Context& context, uint64_t failures_seen);

 private:
  struct Dirt {
    absl::Time since;
    uint64_t begin = UINT64_MAX;
    uint64_t end = 0;
    int64_t mtime = 0;
    bool append = false;
  };

  // These need the turn.
  absl::Status Commit(Patience& patience, bool sync, bool* synced);
  void StartCommit(bool sync);
  absl::Status AwaitCommit(Patience& patience);

  bool IsDirty() const;
  bool IsOld() const;
  void Fail(const absl::Status& cause);
  // Counts the failures that have happened at metad.
  void CheckSession();

  const DataPath& path_;
  Listener& listener_;

  Turn turn_;  // Guards the next three.
  std::unique_ptr<WriteBatch> batch_;
  Session::CallPtr commit_;  // Of batch_, once it has been sent.
  proto::Credentials writer_;

  mutable std::mutex mutex_;  // Guards all below.
  NodePtr latest_;
  std::optional<Dirt> dirt_;
  uint64_t needed_registration_ = 0;
  uint64_t last_reboot_ = 0;  // These two place the last commit in metad's journal.
  uint64_t last_position_ = 0;
  uint64_t failures_ = 0;
  bool unreported_ = false;
  absl::Status last_failure_;
};

}  // namespace millrace::client
