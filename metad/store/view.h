// Reading the database.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "common/error.h"
#include "metad/store/keys.h"

namespace millrace::metad {

// The EIO for a record that is unreadable, or at odds with the others.
absl::Status Damaged(std::string_view key);

// Thread-safe.
class View {
 public:
  // Returns whether to go on.
  using Visitor = absl::FunctionRef<absl::StatusOr<bool>(std::string_view, std::string_view)>;

  virtual ~View() = default;

  // False if the key is absent.
  virtual absl::StatusOr<bool> Get(std::string_view key, std::string& value) const = 0;

  // Gives `visit` the index and the value of each of the ids that is a key of the table, in no
  // particular order. It is much cheaper than a Get for each.
  using Finder = absl::FunctionRef<absl::Status(size_t, std::string_view)>;
  virtual absl::Status GetMany(Table table, std::span<const uint64_t> ids, Finder visit) const = 0;

  // Visits each key in [begin, end) and its value, in order. A scan steps over deleted keys until
  // they are compacted away, so keep the range tight, and stop when a count says that it is done.
  absl::Status Scan(std::string_view begin, std::string_view end, Visitor visit) const {
    return ScanFromBefore(begin, begin, end, visit);
  }

  // The same, but starting at the last key in [floor, begin] if there is one.
  virtual absl::Status ScanFromBefore(std::string_view floor, std::string_view begin,
                                      std::string_view end, Visitor visit) const = 0;

  absl::StatusOr<bool> Has(std::string_view key) const {
    std::string value;
    return Get(key, value);
  }

  // False if the key is absent.
  template <typename Record>
  absl::StatusOr<bool> Find(std::string_view key, Record& record) const {
    std::string value;
    ASSIGN_OR_RETURN(const bool found, Get(key, value));
    if (found && !record.ParseFromString(value)) return Damaged(key);
    return found;
  }

  // For a record that must be there.
  template <typename Record>
  absl::Status Load(std::string_view key, Record& record) const {
    ASSIGN_OR_RETURN(const bool found, Find(key, record));
    return found ? absl::OkStatus() : Damaged(key);
  }

  // Calls `visit(key, record)`, which returns a status, for a whole table.
  template <typename Record, typename Visit>
  absl::Status ForEach(Table table, Visit visit) const {
    return Scan(Key(table), KeyAfter(Key(table)),
                [&](std::string_view key, std::string_view value) -> absl::StatusOr<bool> {
                  Record record;
                  if (!record.ParseFromString(value)) return Damaged(key);
                  RETURN_IF_ERROR(visit(key, record));
                  return true;
                });
  }
};

}  // namespace millrace::metad
