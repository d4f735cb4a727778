#include "metad/testing/invariants.h"

#include "common/testing.h"
#include "metad/audit/audit.h"

namespace millrace::metad {

void ExpectConsistent(const View& view) {
  ASSERT_OK_AND_ASSIGN(const Audit audit, AuditStore(view));
  EXPECT_THAT(audit.faults, testing::IsEmpty());
}

size_t CountKeys(const View& view, Table table) {
  size_t count = 0;
  EXPECT_OK(view.Scan(Key(table), KeyAfter(Key(table)), [&](std::string_view, std::string_view) {
    ++count;
    return true;
  }));
  return count;
}

}  // namespace millrace::metad
