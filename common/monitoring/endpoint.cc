#include "common/monitoring/endpoint.h"

#include <spdlog/spdlog.h>
#include <sys/resource.h>

#include <fstream>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/error.h"
#include "common/machine.h"
#include "common/printable.h"
#include "common/text.h"
#include "common/version.h"

namespace millrace::monitoring {
namespace {

constexpr int kNotFound = 404;
constexpr int kUnavailable = 503;

void CollectProcess(Page& page) {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  page.AddCounter("process_cpu_seconds", "The processor time that this process has used.",
                  absl::ToDoubleSeconds(absl::DurationFromTimeval(usage.ru_utime) +
                                        absl::DurationFromTimeval(usage.ru_stime)));
  uint64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  page.AddGauge("process_resident_bytes", "The memory that this process holds.",
                pages * getpagesize());
}

}  // namespace

absl::StatusOr<Address> ParseAddress(std::string_view text) {
  if (text == "none") return Address();
  ASSIGN_OR_RETURN(HostPort address, HostPort::Parse(text));
  return Address(std::move(address));
}

std::string UrlOf(std::string_view address) {
  return address.empty() ? "" : absl::StrCat("http://", address, "/metrics");
}

absl::StatusOr<Endpoint*> Endpoint::Listen(const Address& address, std::string role) {
  static auto* const all = new std::vector<Endpoint*>();  // So that a leak checker finds them.
  Endpoint* const endpoint = all->emplace_back(new Endpoint(std::move(role)));
  if (!address) return endpoint;
  const auto answer = [endpoint](std::string_view path) { return endpoint->Answer(path); };
  absl::StatusOr<uint16_t> port = ServeHttp(*address, answer);
  if (!port.ok()) port = ServeHttp({.host = address->host}, answer);
  const std::string failure = "cannot serve metrics on " + address->ToString();
  if (!port.ok()) return Error(EADDRNOTAVAIL, failure + ": it is not an address of this machine");
  if (address->port != 0 && address->port != *port) {
    spdlog::warn("{}, since that port is taken or is only for root: taking {}", failure, *port);
  }
  const bool is_any = address->host == "0.0.0.0" || address->host == "::";
  endpoint->address_ =
      HostPort{.host = is_any ? HostName() : address->host, .port = *port}.ToString();
  return endpoint;
}

Endpoint::Attachment Endpoint::Attach(Subject& subject) {
  if (!address_.empty()) spdlog::info("metrics are at {}", UrlOf(address_));
  const std::scoped_lock lock(mutex_);
  subject_ = &subject;
  return Attachment(this);
}

void Endpoint::Detach::operator()(Endpoint* endpoint) const {
  const std::scoped_lock lock(endpoint->mutex_);
  endpoint->subject_ = nullptr;
}

absl::Status Endpoint::CheckReady() {
  return subject_ != nullptr ? subject_->CheckReady() : Error(EAGAIN, "it is starting or stopping");
}

std::string Endpoint::Scrape() {
  Page page;
  page.AddGauge("build_info", "Always 1.", 1,
                {{"role", role_}, {"version", std::string(kVersion)}});
  page.AddGauge("ready", "Whether /readyz says that this process can do its work.",
                CheckReady().ok(), {{"role", role_}});
  CollectProcess(page);
  if (subject_ != nullptr) subject_->Collect(page);
  return page.ToString();
}

HttpReply Endpoint::Answer(std::string_view path) {
  if (path == "/healthz") return {.body = "ok\n"};
  // Behind a scrape that is stuck, probes must not use up the threads.
  const std::unique_lock lock(mutex_, std::chrono::system_clock::now() + std::chrono::seconds(3));
  if (!lock) return {.status = kUnavailable, .body = "an earlier request is stuck\n"};
  if (path == "/metrics") {
    return {.type = "text/plain; version=0.0.4; charset=utf-8", .body = Scrape()};
  }
  if (path == "/readyz") {
    const absl::Status ready = CheckReady();
    if (ready.ok()) return {.body = "ok\n"};
    return {.status = kUnavailable, .body = Printable(ready.message()) + "\n"};
  }
  if (path != "/discovery") {
    return {.status = kNotFound, .body = "Try /metrics, /healthz or /readyz.\n"};
  }
  // After an error Prometheus keeps the list that it has.
  const auto found = subject_ != nullptr ? subject_->Discover() : std::nullopt;
  if (!found)
    return {.status = kUnavailable, .body = "this process does not know the targets now\n"};
  const auto quoted = [](std::string* out, const HostPort& one) { *out += Quote(one.ToString()); };
  return {.type = "application/json",
          .body = absl::StrCat(R"([{"targets":[)", absl::StrJoin(*found, ",", quoted), "]}]\n")};
}

}  // namespace millrace::monitoring
