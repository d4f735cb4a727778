// A libfabric domain and the memory that is registered with it.
//
// Each endpoint has a domain of its own, so the keys that it gave to peers die with it.
#pragma once

#include <rdma/fi_domain.h>

#include <cstdint>
#include <memory>
#include <mutex>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "fabric/slab.h"
#include "fabric/transport/provider.h"
#include "fabric/wire.h"

namespace millrace::fabric {

// Whether peers may read and write an endpoint's buffers.
enum class Access : uint8_t { kLocal, kRemote };

// Thread-safe.
class Domain final : public Registrar, public std::enable_shared_from_this<Domain> {
 public:
  static absl::StatusOr<std::shared_ptr<Domain>> Open(fi_info& info, Access access);

  fid_fabric* fabric() const { return fabric_.get(); }
  fid_domain* get() const { return domain_.get(); }

  // Some providers tie memory to an endpoint. Set it to null before the endpoint is closed.
  void SetEndpoint(fid_ep* endpoint);

  // These register the slab if need be. The slice must have passed CheckSlice.
  absl::StatusOr<void*> Descriptor(const Slice& slice);
  absl::StatusOr<Region> Expose(const Slice& slice);

  absl::Status Register(Slab& slab) override;
  void Forget(const Slab& slab) override;

 private:
  Domain(int mr_mode, Access access) : mr_mode_(mr_mode), access_(access) {}

  absl::StatusOr<fid_mr*> RegistrationOf(Slab& slab);

  const int mr_mode_;
  const Access access_;
  Fid<fid_fabric> fabric_;
  Fid<fid_domain> domain_;

  std::mutex mutex_;
  fid_ep* endpoint_ = nullptr;                                   // Guarded by mutex_.
  absl::flat_hash_map<const Slab*, Fid<fid_mr>> registrations_;  // Guarded by mutex_.
};

}  // namespace millrace::fabric
