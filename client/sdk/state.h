// What lies behind the SDK's classes.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "client/file_system.h"
#include "client/relay/relay.h"
#include "common/fork.h"
#include "millrace/client.h"

namespace millrace {

struct Client::State {
  client::Context NewContext() const {
    return {.who = who,
            .patience = Patience(files->data_path().timeout, interrupted),
            .beneath = snapshot != nullptr ? snapshot->InodeOf(0) : InodeId()};
  }

  client::JobMeter& job() const { return files->data_path().job; }

  std::shared_ptr<client::Relay> relay;  // Only in a forked process.
  std::shared_ptr<client::FileSystem> files;
  std::shared_ptr<client::FrozenTree> snapshot;  // Set behind a Snapshot, whose paths start there.
  proto::Credentials who;
  uint32_t umask = 0;
  std::function<bool()> interrupted;
};

struct File::State {
  struct Destination {
    InodeId directory;
    std::string name;
    bool replace = false;
  };

  std::shared_ptr<const Client::State> client;
  ForkSafePtr<client::Handle> handle;
  std::string path;                        // For messages.
  std::optional<Destination> destination;  // Of a file that gets its name when it is closed.
};

FileInfo InfoOf(const proto::Attr& attr);
proto::Layout ProtoOf(const Layout& layout);

// Puts the path in front of an error.
absl::Status About(std::string_view path, const absl::Status& status);

template <typename T>
absl::StatusOr<T> About(std::string_view path, absl::StatusOr<T> result) {
  if (result.ok()) return result;
  return About(path, result.status());
}

}  // namespace millrace
