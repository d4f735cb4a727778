// A client below the SDK, as the mount uses it, whose traffic a test can count, hold and cut.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "client/file_system.h"
#include "proto/chunks.pb.h"
#include "tests/test_cluster.h"

namespace millrace {

using HandlePtr = std::unique_ptr<client::Handle>;

// Thread-safe.
class TappedClient {
 public:
  using Call = proto::Request::CallCase;
  using Operation = proto::ChunkRequest::OperationCase;

  explicit TappedClient(const TestCluster& cluster, const ClientOptions& options = {});
  ~TappedClient();

  client::FileSystem& files() { return *files_; }

  // Whom the calls below act as: root at first. Not thread-safe.
  void Become(uint32_t uid, uint32_t gid, const std::vector<uint32_t>& groups = {});
  client::Context NewContext() const;

  absl::StatusOr<proto::Attr> Stat(std::string_view path);
  absl::Status Chmod(std::string_view path, uint32_t mode);
  // With O_CREAT the name must be new.
  absl::StatusOr<HandlePtr> Open(std::string_view path, int flags);
  absl::StatusOr<std::string> Read(client::Handle& file, uint64_t offset, size_t length) const;
  absl::Status Write(client::Handle& file, std::optional<uint64_t> offset,
                     std::string_view bytes) const;
  absl::Status Flush(client::Handle& file) const;

  // --- Towards metad ---

  size_t calls() const;  // Sent so far, with repeats.
  size_t calls(Call call) const;
  void LoseReplyTo(Call call);     // The stream breaks in place of the next such reply.
  void SetRepliesHeld(bool held);  // The next reply waits, and all that follows it.
  void SetCutOff(bool cut_off);
  // Runs `hook` once, when so many more calls have been sent and the next is about to be.
  void AfterCalls(size_t count, std::function<void()> hook);

  // --- Towards the targets ---

  size_t requests(Operation operation) const;
  uint64_t bytes_read() const;
  void Hold(Operation operation);  // Such requests wait until Release.
  size_t held() const;
  void Release();

 private:
  class TappedStream;
  class TappedCaller;

  // These give whether the message gets through.
  bool Passes(const proto::ClientMessage& message);
  bool Passes(const proto::ServerMessage& message);

  const ClientOptions options_;
  proto::Credentials who_;
  std::atomic<bool> replies_held_ = false;

  mutable std::mutex mutex_;  // Guards all below but files_.
  std::map<Call, size_t> calls_;
  Call doomed_call_ = proto::Request::CALL_NOT_SET;
  uint64_t doomed_sequence_ = 0;
  bool cut_off_ = false;
  size_t calls_until_hook_ = 0;
  std::function<void()> hook_;
  std::map<Operation, size_t> requests_;
  uint64_t bytes_read_ = 0;
  Operation holding_ = proto::ChunkRequest::OPERATION_NOT_SET;
  std::vector<absl::AnyInvocable<void() &&>> held_;

  std::unique_ptr<client::FileSystem> files_;
};

}  // namespace millrace
