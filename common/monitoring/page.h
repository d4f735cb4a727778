// The answer to one scrape, in Prometheus's text format.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common/monitoring/instruments.h"

namespace millrace::monitoring {

// Names and values. A value may be any bytes.
using Labels = std::vector<std::pair<std::string_view, std::string>>;

inline double Seconds(uint64_t micros) { return static_cast<double>(micros) / 1e6; }

// Each name gets "millrace_" in front. Its series may be added in any order.
class Page {
 public:
  struct Value {
    template <typename Number>
    Value(Number number) : number(static_cast<double>(number)) {}  // NOLINT(*-explicit-constructor)
    double number;
  };

  Page();
  ~Page();

  void AddGauge(std::string_view name, std::string_view help, Value value,
                const Labels& labels = {});
  // Gives NAME_total.
  void AddCounter(std::string_view name, std::string_view help, Value value,
                  const Labels& labels = {});
  // Gives the histogram NAME_seconds, and NAME_errors_total. `what` is a plural.
  void AddOperations(std::string_view name, std::string_view what, const Operations::Totals& totals,
                     const Labels& labels = {});

  std::string ToString() const;

 private:
  struct Families;
  const std::unique_ptr<Families> families_;
};

}  // namespace millrace::monitoring
