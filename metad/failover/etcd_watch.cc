#include "metad/failover/etcd_watch.h"

#include "common/error.h"
#include "metad/repeat.h"

namespace millrace::metad {
namespace {

constexpr absl::Duration kProbePeriod = absl::Seconds(1);
constexpr int kFailuresToTell = 5;  // More than an election causes.

}  // namespace

absl::StatusOr<std::unique_ptr<EtcdWatch>> EtcdWatch::Start(const EtcdConfig& config) {
  auto watch = std::make_unique<EtcdWatch>();
  if (config.urls.size() < 2) return watch;
  for (const std::string& url : config.urls) {
    EtcdConfig one = config;
    one.urls = {url};
    ASSIGN_OR_RETURN(std::unique_ptr<Etcd> line, Etcd::Open(one));
    watch->members_.push_back({.url = url, .line = std::move(line)});
  }
  watch->thread_ = Repeat([self = watch.get()](const std::stop_token& stop) {
    self->Probe(stop);
    return kProbePeriod;
  });
  return watch;
}

// An empty transaction is a read, which only a member that is in touch with its leader answers.
void EtcdWatch::Probe(const std::stop_token& stop) {
  for (Member& member : members_) {
    if (stop.stop_requested()) return;
    const bool answers = member.line->Txn({}).ok();
    const std::scoped_lock lock(mutex_);
    member.failures = answers ? 0 : std::min(member.failures + 1, kFailuresToTell);
  }
}

std::vector<std::string> EtcdWatch::FailedUrls() const {
  std::vector<std::string> urls;
  const std::scoped_lock lock(mutex_);
  for (const Member& member : members_) {
    if (member.failures == kFailuresToTell) urls.push_back(member.url);
  }
  return urls;
}

}  // namespace millrace::metad
