// What a target's fabric workers and its heartbeats share about tiers.
#pragma once

#include <string>
#include <utility>

#include "stored/tier/buckets.h"
#include "stored/tier/gateway.h"
#include "stored/tier/read_log.h"

namespace millrace::stored {

struct Tiers {
  explicit Tiers(std::string cluster) : buckets(std::move(cluster)), gateway(buckets, log) {}

  Buckets buckets;
  ReadLog log;
  Gateway gateway;
};

}  // namespace millrace::stored
