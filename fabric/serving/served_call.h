// The exchange that a handler gets. It checks what the handler asks for, and makes jobs of it.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "fabric/server.h"
#include "fabric/serving/responder.h"
#include "fabric/wire.h"

namespace millrace::fabric {

Header AnswerTo(const Header& request, Kind kind);

class ServedCall final : public Exchange {
 public:
  ServedCall(Responder& responder, Peer& peer, Request request)
      : responder_(responder), peer_(peer), request_(std::move(request)) {}
  ServedCall(const ServedCall&) = delete;
  ServedCall& operator=(const ServedCall&) = delete;
  ~ServedCall() override;

  std::string_view request() const override { return request_.body; }
  size_t data_size() const override { return request_.header.data.length; }
  void Pull(std::vector<Transfer> transfers, Responder::PullCallback done) override;
  void Reply(std::string reply, std::vector<Transfer> transfers) override;

 private:
  // Also drops the empty ones.
  absl::Status Check(std::vector<Transfer>& transfers) const;

  Responder& responder_;
  Peer& peer_;  // May be gone once we have replied.
  const Request request_;
  bool replied_ = false;
};

}  // namespace millrace::fabric
