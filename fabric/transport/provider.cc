#include "fabric/transport/provider.h"

#include <glob.h>
#include <ifaddrs.h>
#include <rdma/fi_errno.h>

#include <cstdlib>
#include <cstring>
#include <mutex>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/error.h"
#include "common/text.h"
#include "fabric/server.h"

namespace millrace::fabric {
namespace {

bool Exists(const char* pattern) {
  glob_t matches{};
  const bool found = glob(pattern, GLOB_NOSORT, nullptr, &matches) == 0;
  globfree(&matches);
  return found;
}

// libfabric takes these from the environment alone, when it is first used. The user's values win.
void SetDefaults() {
  // With the cache, a region stays open to peers after it has been closed.
  setenv("FI_MR_CACHE_MAX_COUNT", "0", /*replace=*/0);
  // A request up to this size has no completion, and so wakes no thread.
  setenv("FI_TCP_MAX_INJECT", "1024", /*replace=*/0);
  // This sizes a completion queue, and the default is more than Soft-RoCE allows.
  if (Exists("/sys/class/infiniband/*/parent")) setenv("FI_UNIVERSE_SIZE", "64", /*replace=*/0);
}

// What `provider` offers, or null. With a `host`, only what binds to it.
Info Offers(std::string_view provider, const char* host = nullptr) {
  static std::once_flag once;
  std::call_once(once, SetDefaults);

  const Info hints(fi_allocinfo());
  hints->caps = FI_MSG | FI_RMA;
  hints->mode = FI_CONTEXT | FI_CONTEXT2;
  hints->ep_attr->type = FI_EP_RDM;
  hints->domain_attr->threading = FI_THREAD_SAFE;  // Any thread may register memory.
  hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
  hints->domain_attr->mr_mode =
      FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT;
  if (provider == "efa") {
    hints->tx_attr->op_flags = FI_DELIVERY_COMPLETE;
  } else {
    hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAW | FI_ORDER_SAS;
  }
  const std::string name(provider == "verbs" ? "verbs;ofi_rxm" : provider);
  hints->fabric_attr->prov_name = strdup(name.c_str());

  fi_info* found = nullptr;
  fi_getinfo(FI_VERSION(1, 22), host, nullptr, host != nullptr ? FI_SOURCE : 0, hints.get(),
             &found);
  return Info(found);
}

std::optional<SocketAddress> SourceOf(const fi_info& offer) {
  if (offer.src_addr == nullptr) return std::nullopt;
  return SocketAddress::FromBytes({static_cast<const char*>(offer.src_addr), offer.src_addrlen});
}

// Null if `provider` cannot serve on `host`.
Info OfferOn(std::string_view provider, const SocketAddress& host) {
  // EFA devices have no IP address. They serve whoever can reach the machine.
  if (provider == "efa") return host.IsLoopback() ? nullptr : Offers(provider);

  // Asked for an address that it does not have, verbs offers its others, so each is checked.
  const std::string wanted = host.host();
  const Info offers = Offers(provider, provider == "tcp" ? wanted.c_str() : nullptr);
  for (const fi_info* offer = offers.get(); offer != nullptr; offer = offer->next) {
    const std::optional<SocketAddress> source = SourceOf(*offer);
    // tcp also comes layered under ofi_rxm, which is slower and speaks another protocol.
    const bool layered = provider == "tcp" && provider != offer->fabric_attr->prov_name;
    if (source && source->host() == wanted && !layered) return Info(fi_dupinfo(offer));
  }
  return nullptr;
}

std::optional<std::string> FirstVerbsHost() {
  const Info offers = Offers("verbs");
  for (const fi_info* offer = offers.get(); offer != nullptr; offer = offer->next) {
    const std::optional<SocketAddress> source = SourceOf(*offer);
    if (!source || source->IsWildcard()) continue;
    if (!source->is_v6() || !source->host().starts_with("fe80:")) return source->host();
  }
  return std::nullopt;
}

std::optional<std::string> FirstExternalHost() {
  ifaddrs* found = nullptr;
  if (getifaddrs(&found) != 0) return std::nullopt;
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> list(found, &freeifaddrs);
  for (const ifaddrs* entry = found; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr) continue;
    const auto address =
        SocketAddress::FromBytes({reinterpret_cast<char*>(entry->ifa_addr), sizeof(sockaddr_in)});
    if (address && !address->IsLoopback()) return address->host();
  }
  return std::nullopt;
}

absl::Status CheckProvider(std::string_view provider) {
  if (provider == "auto" || provider == "tcp" || provider == "verbs" || provider == "efa") {
    return absl::OkStatus();
  }
  return Error(EINVAL,
               absl::StrCat("unknown provider ", Quote(provider), ": use auto, tcp, verbs or efa"));
}

}  // namespace

absl::Status FabricStatus(int64_t code, std::string_view what) {
  if (code >= 0) return absl::OkStatus();
  const int error = static_cast<int>(-code);
  return Error(error < FI_ERRNO_OFFSET ? error : EIO, absl::StrCat(what, ": ", fi_strerror(error)));
}

absl::StatusOr<Interface> Interface::Find(std::string_view provider, const SocketAddress& host) {
  RETURN_IF_ERROR(CheckProvider(provider));
  if (host.IsWildcard()) {
    return Error(EINVAL, absl::StrCat("peers cannot reach ", host.host(),
                                      ": name the address of one interface"));
  }
  for (const char* candidate : {"efa", "verbs", "tcp"}) {
    if (provider != "auto" && provider != candidate) continue;
    if (Info info = OfferOn(candidate, host)) {
      return Interface{.provider = candidate, .host = host, .info = std::move(info)};
    }
  }
  if (provider == "auto" || provider == "tcp") {
    return Error(EADDRNOTAVAIL, absl::StrCat(host.host(), " is not an address of this machine"));
  }
  const absl::StatusOr<std::string> other = FindRdmaHost(provider);
  return Error(ENODEV, absl::StrCat("no ", provider, " device has the address ", host.host(),
                                    other.ok() ? ": use " + *other : ": use the tcp provider"));
}

absl::StatusOr<std::string> FindRdmaHost(std::string_view provider) {
  RETURN_IF_ERROR(CheckProvider(provider));
  std::optional<std::string> host;
  if ((provider == "auto" || provider == "efa") && Offers("efa")) host = FirstExternalHost();
  if ((provider == "auto" || provider == "verbs") && !host) host = FirstVerbsHost();
  if (host) return *std::move(host);
  return Error(ENODEV, absl::StrCat("this machine has no RDMA device with an IP address for ",
                                    "the provider ", provider));
}

}  // namespace millrace::fabric
