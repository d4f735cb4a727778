#include "common/monitoring/page.h"

#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "common/printable.h"

namespace millrace::monitoring {

struct Page::Families {
  prometheus::ClientMetric& Add(prometheus::MetricType type, std::string_view short_name,
                                std::string_view help, const Labels& labels) {
    const std::string name = absl::StrCat("millrace_", short_name);
    auto family = std::ranges::find(all, name, &prometheus::MetricFamily::name);
    if (family == all.end()) {
      family = all.insert(all.end(), {.name = name, .help = std::string(help), .type = type});
    }
    prometheus::ClientMetric& metric = family->metric.emplace_back();
    for (const auto& [key, value] : labels) {
      metric.label.push_back({.name = std::string(key), .value = Printable(value)});
    }
    return metric;
  }

  std::vector<prometheus::MetricFamily> all;
};

Page::Page() : families_(std::make_unique<Families>()) {}
Page::~Page() = default;

void Page::AddGauge(std::string_view name, std::string_view help, Value value,
                    const Labels& labels) {
  families_->Add(prometheus::MetricType::Gauge, name, help, labels).gauge.value = value.number;
}

void Page::AddCounter(std::string_view name, std::string_view help, Value value,
                      const Labels& labels) {
  families_->Add(prometheus::MetricType::Counter, absl::StrCat(name, "_total"), help, labels)
      .counter.value = value.number;
}

void Page::AddOperations(std::string_view name, std::string_view what,
                         const Operations::Totals& totals, const Labels& labels) {
  prometheus::ClientMetric::Histogram histogram{.sample_count = totals.count,
                                                .sample_sum = Seconds(totals.micros)};
  uint64_t count = 0;
  for (size_t i = 0; i < Operations::kBuckets; ++i) {
    count += totals.buckets[i];
    const bool is_last = i + 1 == Operations::kBuckets;
    histogram.bucket.push_back(
        {.cumulative_count = count,
         .upper_bound = is_last ? HUGE_VAL : Seconds(Operations::BoundMicros(i))});
  }
  families_
      ->Add(prometheus::MetricType::Histogram, absl::StrCat(name, "_seconds"),
            absl::StrCat("How long ", what, " took."), labels)
      .histogram = std::move(histogram);
  AddCounter(absl::StrCat(name, "_errors"), absl::StrCat("The ", what, " that storage failed."),
             totals.errors, labels);
}

std::string Page::ToString() const {
  return prometheus::TextSerializer().Serialize(families_->all);
}

}  // namespace millrace::monitoring
