// Makes a copy of what a TreeSource gives, with several Import calls in flight.
//
// An entry names its directory, or the file that it continues or is a further name for, by the
// source's inode number. The copy's number is known only once the call that makes it is answered.
// So a batch is translated just before it is sent, waiting for the calls that it depends on. A
// directory may be in the same batch, but a file may not: what needs one goes into the next batch.
#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "client/trees/tree_source.h"

namespace millrace::client {

class Importer {
 public:
  // The root has been made already, as `copy`.
  Importer(Session& session, Context& context, const TreeSource& source, uint64_t root,
           InodeId copy);

  // For anything but the root's own entry.
  absl::Status Add(proto::TreeEntry entry);
  absl::Status Finish();

 private:
  // An inode that later entries may need.
  struct Copy {
    uint64_t inode = 0;  // 0 until its call is answered.
    uint64_t batch = 0;
    uint32_t position = 0;
  };

  struct Flight {
    Session::CallPtr call;
    std::vector<std::pair<uint32_t, uint64_t>> copies;  // Position, and the source's inode.
    std::vector<std::string> names;                     // For errors.
  };

  absl::Status Send();
  absl::StatusOr<uint64_t> Translate(uint64_t inode);
  absl::Status Land();

  Session& session_;
  Context& context_;
  const TreeSource& source_;

  absl::flat_hash_map<uint64_t, Copy> copies_;
  uint64_t ignored_ = 0;  // The last entry's inode, if it was a further name.

  uint64_t batch_number_ = 1;
  proto::Import batch_;
  proto::Import next_batch_;
  Flight flight_;
  uint64_t extents_ = 0;  // Of both batches.
  uint64_t bytes_ = 0;
  uint64_t next_extents_ = 0;
  uint64_t next_bytes_ = 0;
  std::deque<Flight> in_flight_;
};

}  // namespace millrace::client
