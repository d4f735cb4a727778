#include "client/own_credentials.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <vector>

#include "common/trust/token.h"

namespace millrace::client {

proto::Credentials OwnCredentials(const ClusterConfig& cluster) {
  if (const Bearer bearer = ReadToken(cluster.token).value_or(Bearer()); bearer.user) {
    return *bearer.user;
  }
  proto::Credentials who;
  who.set_uid(geteuid());
  who.set_gid(getegid());
  std::vector<gid_t> groups(std::max(getgroups(0, nullptr), 0));
  groups.resize(std::max(getgroups(static_cast<int>(groups.size()), groups.data()), 0));
  who.mutable_groups()->Add(groups.begin(), groups.end());
  return who;
}

// umask(2) cannot read it without changing it for the other threads.
uint32_t OwnUmask() {
  constexpr std::string_view kLabel = "Umask:";
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(kLabel)) return std::strtoul(line.c_str() + kLabel.size(), nullptr, 8);
  }
  return S_IWGRP | S_IWOTH;
}

}  // namespace millrace::client
