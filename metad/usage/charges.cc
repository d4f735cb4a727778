#include "metad/usage/charges.h"

#include <algorithm>

#include "metad/files/directory.h"

namespace millrace::metad {

void Coalesce(Charges& charges) {
  std::ranges::sort(charges, {}, &Charge::account);
  size_t kept = 0;
  for (size_t i = 0; i < charges.size();) {
    Charge sum{.account = charges[i].account};
    for (; i < charges.size() && charges[i].account == sum.account; ++i) {
      sum.usage += charges[i].usage;
    }
    if (sum.account && sum.usage != Usage()) charges[kept++] = sum;
  }
  charges.resize(kept);
}

InodeId HomeAccount(const proto::InodeRecord& inode) {
  if (inode.attr().parent() != 0) return ListedIn(inode);
  return inode.homes().empty() ? InodeId() : ListedIn(inode.homes(0));
}

Charge ChargeOf(const proto::InodeRecord& inode) {
  const proto::Attr& attr = inode.attr();
  if (attr.nlink() == 0 || inode.manifest_in() != 0 || attr.inode() == kRootInode.value()) {
    return {};
  }
  return {.account = HomeAccount(inode),
          .usage = {.bytes = static_cast<int64_t>(attr.mapped_bytes()), .files = 1}};
}

Terms TermsOf(const proto::InodeRecord& directory) {
  return {.directory = InodeId(directory.attr().inode()),
          .parent = ChargeOf(directory).account,
          .limit_bytes = directory.limit_bytes(),
          .limit_files = directory.limit_files()};
}

proto::AccountRecord RecordOf(const Terms& terms, const Usage& total) {
  proto::AccountRecord record;
  record.set_directory(terms.directory.value());
  record.set_parent(terms.parent.value());
  record.set_limit_bytes(terms.limit_bytes);
  record.set_limit_files(terms.limit_files);
  record.set_bytes(total.bytes);
  record.set_files(total.files);
  return record;
}

}  // namespace millrace::metad
