#include "common/cluster_config.h"

#include <array>
#include <cstdlib>
#include <filesystem>
#include <random>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "common/error.h"
#include "common/local_file.h"
#include "common/text.h"
#include "common/toml_file.h"
#include "common/trust/token.h"

namespace millrace {
namespace {

absl::Status TakeSecrets(const TomlFile& file, ClusterConfig& config) {
  if (!file.Has("certificate") && !file.Has("key") && !file.Has("token")) return absl::OkStatus();
  ASSIGN_OR_RETURN(config.certificate, file.Get<std::string>("certificate"));
  if (const absl::Status decoded = DecodeCertificate(config.certificate).status(); !decoded.ok()) {
    return file.Invalid("certificate", decoded.message());
  }
  if (file.Has("token")) {
    ASSIGN_OR_RETURN(config.token, file.Get<std::string>("token"));
    if (!ReadToken(config.token).ok())
      return file.Invalid("token", "has been cut short or altered");
  }
  if (!file.Has("key")) return absl::OkStatus();
  ASSIGN_OR_RETURN(config.key, file.Get<std::string>("key"));
  const absl::Status decoded = ClusterKey::Decode(config.key, config.certificate).status();
  return decoded.ok() ? decoded : file.Invalid("key", decoded.message());
}

constexpr std::array<std::pair<const char*, std::string EtcdConfig::*>, 3> kEtcdFiles = {
    {{"etcd-ca", &EtcdConfig::ca_file},
     {"etcd-certificate", &EtcdConfig::certificate_file},
     {"etcd-key", &EtcdConfig::key_file}}};

absl::Status TakeEtcd(const TomlFile& file, EtcdConfig& etcd) {
  for (const auto& [key, field] : kEtcdFiles) {
    if (!file.Has(key)) continue;
    ASSIGN_OR_RETURN(etcd.*field, file.Get<std::string>(key));
    if (!file.Has("etcd")) return file.Invalid(key, "goes with etcd");
  }
  if (!file.Has("etcd")) return absl::OkStatus();
  ASSIGN_OR_RETURN(etcd.urls, file.Get<std::vector<std::string>>("etcd"));
  const absl::Status sound = etcd.Check();
  return sound.ok() ? sound : file.Invalid("etcd", absl::StrCat("is wrong: ", sound.message()));
}

}  // namespace

absl::Status EtcdConfig::Check() const {
  const bool has_files = !ca_file.empty() || !certificate_file.empty() || !key_file.empty();
  if (has_files && urls.empty()) return Error(EINVAL, "files for TLS need an https:// URL");
  if (certificate_file.empty() != key_file.empty()) {
    return Error(EINVAL, "a certificate and its key go together");
  }
  for (const std::string& url : urls) {
    std::string_view address = url;
    const bool encrypted = absl::ConsumePrefix(&address, "https://");
    const bool on_network = encrypted || absl::ConsumePrefix(&address, "http://");
    if (on_network ? !HostPort::Parse(address).ok() : !url.starts_with("unix:")) {
      return Error(EINVAL, Quote(url) + " is not like https://10.0.0.1:2379");
    }
    if (has_files && !encrypted) return Error(EINVAL, "files for TLS need https:// URLs");
  }
  return absl::OkStatus();
}

absl::StatusOr<ClusterConfig> ClusterConfig::Load(std::string_view name) {
  if (const char* variable = std::getenv("MILLRACE_CLUSTER"); name.empty() && variable != nullptr) {
    name = variable;
  }
  if (name.empty()) {
    return Error(EINVAL,
                 "no cluster is named: pass --cluster or set MILLRACE_CLUSTER, to the directory "
                 "given to `millrace up` or to a client configuration file");
  }
  std::filesystem::path path = name;
  if (std::error_code ignored; std::filesystem::is_directory(path, ignored)) path /= kFileName;
  const absl::StatusOr<std::string> text = ReadSmallFile(path);
  if (!text.ok()) return WithContext(text.status(), "no cluster at " + Quote(name));
  return Parse(*text, Quote(path.native()));
}

absl::StatusOr<ClusterConfig> ClusterConfig::Parse(std::string_view text, std::string origin) {
  ASSIGN_OR_RETURN(const TomlFile file, TomlFile::Parse(text, std::move(origin)));
  RETURN_IF_ERROR(file.AllowOnly({"cluster", "metads", "certificate", "key", "token", "etcd",
                                  "etcd-ca", "etcd-certificate", "etcd-key"}));
  ClusterConfig config;
  ASSIGN_OR_RETURN(config.id, file.Get<std::string>("cluster"));
  if (config.id.empty()) return file.Invalid("cluster", "is empty");
  ASSIGN_OR_RETURN(const auto metads, file.Get<std::vector<std::string>>("metads"));
  if (metads.empty()) return file.Invalid("metads", "is empty");
  for (const std::string& metad : metads) {
    absl::StatusOr<HostPort> address = HostPort::Parse(metad);
    if (!address.ok()) {
      return file.Invalid("metads", absl::StrCat("is wrong: ", address.status().message()));
    }
    config.metads.push_back(*std::move(address));
  }
  RETURN_IF_ERROR(TakeSecrets(file, config));
  RETURN_IF_ERROR(TakeEtcd(file, config.etcd));
  return config;
}

absl::StatusOr<ClusterConfig> ClusterConfig::New(std::vector<HostPort> metads) {
  ASSIGN_OR_RETURN(KeyAndCertificate made, MakeKeyAndCertificate());
  return ClusterConfig{.id = NewRandomId(),
                       .metads = std::move(metads),
                       .certificate = std::move(made.certificate),
                       .key = std::move(made.key)};
}

absl::StatusOr<ClusterKey> ClusterConfig::Key() const {
  if (!key.empty()) return ClusterKey::Decode(key, certificate);
  return Error(EACCES, is_secure() ? "only the administrator may do this: it takes the cluster's "
                                     "own file, which has the key"
                                   : "this cluster is an insecure one, and has no key");
}

std::string ClusterConfig::TokenToShow() const {
  if (!token.empty()) return token;
  const absl::StatusOr<ClusterKey> own = Key();
  return own.ok() ? MakeToken(*own, {}) : "";
}

ClusterConfig ClusterConfig::WithToken(std::string other) const {
  return {.id = id, .metads = metads, .certificate = certificate, .token = std::move(other)};
}

std::string ClusterConfig::DescribeMetads() const {
  return absl::StrJoin(metads, ", ",
                       [](std::string* out, const HostPort& metad) { *out += metad.ToString(); });
}

std::string ClusterConfig::ToString() const {
  std::vector<std::string> addresses;
  addresses.reserve(metads.size());
  for (const HostPort& metad : metads) addresses.push_back(metad.ToString());
  TomlFile file;
  file.Set("cluster", id);
  file.Set("metads", std::move(addresses));
  if (!certificate.empty()) file.Set("certificate", certificate);
  if (!key.empty()) file.Set("key", key);
  if (!token.empty()) file.Set("token", token);
  if (!etcd.urls.empty()) file.Set("etcd", etcd.urls);
  for (const auto& [name, field] : kEtcdFiles) {
    if (!(etcd.*field).empty()) file.Set(name, etcd.*field);
  }
  return file.ToString();
}

absl::Status CheckFitForDaemon(const ClusterConfig& cluster, bool insecure) {
  if (insecure && cluster.is_secure()) {
    return Error(EINVAL, "this cluster has a key, and cannot do without: leave --insecure out");
  }
  if (insecure || !cluster.key.empty()) return absl::OkStatus();
  return Error(EPERM,
               "a daemon needs the cluster's key: give it the file from `millrace init` as "
               "--cluster. To let anybody read and change every file, pass --insecure");
}

std::string NewRandomId() {
  std::random_device random("/dev/urandom");
  return absl::StrFormat("%08x%08x%08x%08x", random(), random(), random(), random());
}

}  // namespace millrace
