// The leader's state: its database, and over it the batches that have yet to reach that.
//
// Later calls thus build on earlier ones without waiting for etcd, while the database gets nothing
// that could have to be undone.
#pragma once

#include <memory>
#include <optional>
#include <shared_mutex>
#include <string>

#include "absl/container/btree_map.h"
#include "metad/store/journal.h"
#include "metad/store/view.h"

namespace millrace::metad {

// Thread-safe.
class Overlay final : public View {
 public:
  // `base` never changes, and holds everything up to `position`.
  Overlay(std::shared_ptr<const View> base, uint64_t position)
      : base_(std::move(base)), position_(position) {}

  void Add(const Batch& batch);
  uint64_t position() const;
  size_t bytes() const;  // Of what lies over the base.

  // Fills `group` with what has been added after a position, and gives the one to which it leads.
  uint64_t Collect(uint64_t after, std::string& group) const;
  // Takes a new base.
  void Settle(std::shared_ptr<const View> base, uint64_t position);

  std::unique_ptr<View> Snapshot() const;

  absl::StatusOr<bool> Get(std::string_view key, std::string& value) const override;
  absl::Status GetMany(Table table, std::span<const uint64_t> ids, Finder visit) const override;
  absl::Status ScanFromBefore(std::string_view floor, std::string_view begin, std::string_view end,
                              Visitor visit) const override;

 private:
  struct Pending {
    std::optional<std::string> value;
    uint64_t position = 0;
  };

  mutable std::shared_mutex mutex_;  // Guards all below.
  std::shared_ptr<const View> base_;
  absl::btree_map<std::string, Pending> pending_;
  uint64_t position_;
  size_t bytes_ = 0;
};

}  // namespace millrace::metad
