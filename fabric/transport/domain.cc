#include "fabric/transport/domain.h"

#include <rdma/fi_endpoint.h>

#include <span>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/error.h"

namespace millrace::fabric {
namespace {

Slab& SlabOf(const Slice& slice) { return static_cast<SlabBuffer&>(*slice.buffer).slab(); }

}  // namespace

absl::StatusOr<std::shared_ptr<Domain>> Domain::Open(fi_info& info, Access access) {
  std::shared_ptr<Domain> result(new Domain(info.domain_attr->mr_mode, access));
  fid_fabric* fabric = nullptr;
  RETURN_IF_ERROR(
      FabricStatus(fi_fabric(info.fabric_attr, &fabric, nullptr), "opening the fabric"));
  result->fabric_.reset(fabric);
  fid_domain* domain = nullptr;
  RETURN_IF_ERROR(FabricStatus(fi_domain(fabric, &info, &domain, nullptr), "opening the device"));
  result->domain_.reset(domain);
  return result;
}

void Domain::SetEndpoint(fid_ep* endpoint) {
  const std::scoped_lock lock(mutex_);
  endpoint_ = endpoint;
}

absl::StatusOr<void*> Domain::Descriptor(const Slice& slice) {
  if ((mr_mode_ & FI_MR_LOCAL) == 0) return static_cast<void*>(nullptr);
  ASSIGN_OR_RETURN(fid_mr* const registration, RegistrationOf(SlabOf(slice)));
  return fi_mr_desc(registration);
}

absl::StatusOr<Region> Domain::Expose(const Slice& slice) {
  Slab& slab = SlabOf(slice);
  ASSIGN_OR_RETURN(fid_mr* const registration, RegistrationOf(slab));
  auto address = reinterpret_cast<uintptr_t>(slice.bytes().data());
  if ((mr_mode_ & FI_MR_VIRT_ADDR) == 0) {
    address -= reinterpret_cast<uintptr_t>(slab.memory().data());
  }
  return Region{.key = fi_mr_key(registration), .address = address, .length = slice.length};
}

absl::Status Domain::Register(Slab& slab) {
  if (access_ == Access::kLocal && (mr_mode_ & FI_MR_LOCAL) == 0) return absl::OkStatus();
  return RegistrationOf(slab).status();
}

void Domain::Forget(const Slab& slab) {
  const std::scoped_lock lock(mutex_);
  registrations_.erase(&slab);
}

absl::StatusOr<fid_mr*> Domain::RegistrationOf(Slab& slab) {
  const std::scoped_lock lock(mutex_);
  if (const auto it = registrations_.find(&slab); it != registrations_.end()) {
    return it->second.get();
  }

  uint64_t access = FI_SEND | FI_RECV | FI_READ | FI_WRITE;
  if (access_ == Access::kRemote) access |= FI_REMOTE_READ | FI_REMOTE_WRITE;
  // With a random key, a write that was meant for the last owner of our port is refused.
  const uint64_t key = (mr_mode_ & FI_MR_PROV_KEY) != 0 ? 0 : RandomId();
  const std::span<char> memory = slab.memory();
  fid_mr* opened = nullptr;
  int code = fi_mr_reg(get(), memory.data(), memory.size(), access, 0, key, 0, &opened, nullptr);
  Fid<fid_mr> registration(code == 0 ? opened : nullptr);
  if (code == 0 && (mr_mode_ & FI_MR_ENDPOINT) != 0 && endpoint_ != nullptr) {
    code = fi_mr_bind(opened, &endpoint_->fid, 0);
    if (code == 0) code = fi_mr_enable(opened);
  }
  if (code != 0) {
    return Error(ENOMEM, absl::StrCat(FabricStatus(code, "registering memory").message(),
                                      "; raise the limit on locked memory (`ulimit -l`, or "
                                      "LimitMEMLOCK under systemd)"));
  }
  slab.OnUnmap(weak_from_this());
  return registrations_.emplace(&slab, std::move(registration)).first->second.get();
}

}  // namespace millrace::fabric
