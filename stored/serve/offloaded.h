// Serves the requests that are about tiers.
#pragma once

#include <memory>

#include "fabric/server.h"
#include "stored/serve/request.h"
#include "stored/serve/service.h"

namespace millrace::stored {

// Call it on the worker's thread. It never waits for S3.
void ServeOffloaded(const Service& service, fabric::Worker& worker, TierRequest request,
                    std::unique_ptr<fabric::Exchange> exchange);

}  // namespace millrace::stored
