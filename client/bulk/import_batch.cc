#include "client/bulk/import_batch.h"

#include <utility>

#include "common/error.h"
#include "common/stripes.h"

namespace millrace::client {
namespace {

// Each leaves room for one more file of any kind.
constexpr int kMaxFiles = 2048;
constexpr size_t kMaxExtents = kMaxCommitExtents / 2;
constexpr size_t kMaxRequestSize = 2 * kMiB;
constexpr uint64_t kMaxPackSize = 64 * kMiB;

}  // namespace

ImportBatch::ImportBatch(const DataPath& path, Context& context, const proto::Layout& layout)
    : pack_(path, context, layout), request_(context.NewRequest()) {
  request_.set_want_leases(false);
  request_.mutable_import_entries()->set_replace(true);
}

bool ImportBatch::Accepts(const proto::Layout& layout) const {
  return SameLayout(layout, pack_.layout()) &&
         request_.import_entries().entries_size() < kMaxFiles && extents_ < kMaxExtents &&
         request_bytes_ < kMaxRequestSize && pack_.size() < kMaxPackSize;
}

void ImportBatch::Add(proto::TreeEntry file) {
  request_bytes_ += file.ByteSizeLong();
  extents_ += file.extents_size();
  *request_.mutable_import_entries()->add_entries() = std::move(file);
}

std::vector<absl::StatusOr<InodeId>> ImportBatch::Commit() {
  const int count = request_.import_entries().entries_size();
  std::vector<absl::StatusOr<InodeId>> results;
  if (count == 0) return results;
  const absl::StatusOr<Answer> answer = Send();
  if (!answer.ok()) {
    results.assign(count, answer.status());
    return results;
  }
  const proto::Imported& imported = answer->response.imported();
  for (int i = 0; i < count; ++i) {
    if (i >= imported.inodes_size() || i >= imported.errors_size()) {
      results.emplace_back(Incomplete());
    } else if (imported.errors(i) != 0) {
      results.emplace_back(Error(imported.errors(i)));
    } else {
      results.emplace_back(InodeId(imported.inodes(i)));
    }
  }
  return results;
}

absl::StatusOr<Answer> ImportBatch::Send() {
  proto::Import& call = *request_.mutable_import_entries();
  RETURN_IF_ERROR(pack_.Finish(*call.mutable_entries(), *call.mutable_blobs()));
  return pack_.Commit(std::move(request_));
}

}  // namespace millrace::client
