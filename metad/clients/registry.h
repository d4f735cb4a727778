// The registered clients, from their first Hello until they say goodbye or fall silent.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "metad/awake_clock.h"
#include "metad/clients/lease_table.h"
#include "metad/clients/lock_table.h"
#include "metad/clients/open_files.h"
#include "metad/clients/registration.h"
#include "metad/targets/blob_table.h"
#include "metad/trees/view_table.h"

namespace millrace::metad {

// Thread-safe. Call it holding no lock: it runs the calls that were waiting for a client.
class Registry {
 public:
  static constexpr size_t kMaxClients = 65536;

  // What a client holds, and loses when its registration ends.
  struct Holdings {
    LeaseTable& leases;
    LockTable& locks;
    OpenFiles& open_files;
    BlobTable& blobs;
    ViewTable& views;
  };

  struct TokenMark {
    uint64_t serial = 0;
    std::string digest;
  };

  struct Listed {
    ClientId id;
    proto::ClientRecord record;
    std::string metrics;
  };

  Registry(Store& store, const AwakeClock& clock, Holdings holdings, absl::Duration lease)
      : store_(store), clock_(clock), holdings_(holdings), lease_(lease) {}

  absl::Status Load();

  // Makes `stream` the client's current one, first registering the client if it is new. The result
  // may not be durable yet. EAGAIN if it could not be stored. Other errors are refusals.
  absl::StatusOr<std::shared_ptr<Registration>> Greet(const proto::Hello& hello,
                                                      const TokenMark& token,
                                                      const std::shared_ptr<Outbox>& stream);

  // Closes its stream with `reason`. If the end cannot be stored, EndSilent tries again.
  void End(Registration& registration, const absl::Status& reason);

  // No registration ends while its client may still trust its cache.
  void EndSilent(absl::Duration timeout);

  size_t size() const;
  std::vector<Listed> List(size_t limit) const;

 private:
  struct Entry {
    std::shared_ptr<Registration> registration;
    proto::ClientRecord record;
    std::string metrics = {};  // Of its latest Hello.
  };

  // Needs mutex_.
  absl::StatusOr<std::shared_ptr<Registration>> FindOrRegister(const proto::Hello& hello,
                                                               const TokenMark& token);

  Store& store_;
  const AwakeClock& clock_;
  const Holdings holdings_;
  const absl::Duration lease_;
  mutable std::mutex mutex_;
  std::map<ClientId, Entry> clients_;  // Guarded by mutex_.
  proto::Counter last_id_;             // Guarded by mutex_.
};

}  // namespace millrace::metad
