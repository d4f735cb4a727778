#include "cli/workload/training.h"

#include <unistd.h>

#include <algorithm>
#include <barrier>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "cli/local/interrupt.h"
#include "common/clock.h"
#include "common/error.h"
#include "common/limits.h"
#include "common/machine.h"
#include "millrace/loader.h"

namespace millrace::cli {
namespace {

constexpr absl::Duration kWarmUp = absl::Milliseconds(400);
constexpr absl::Duration kTrial = absl::Seconds(2);
constexpr uint64_t kMaxAccelerators = 1024;

// A whole batch, with room for the rounding of samples to frames and of groups to the budget.
uint64_t PrefetchBytes(const Model& model) { return model.batch_bytes() + (16 * kMiB); }

// It is timed from the first step that ends after the warm-up, to the first that ends after kTrial.
class Trial {
 public:
  Trial(const Model& model, uint64_t accelerators)
      : model_(model),
        accelerators_(accelerators),
        barrier_(static_cast<ptrdiff_t>(accelerators), {this}) {}

  absl::StatusOr<TrainingResult> Run(const Dataset& files) {
    // One epoch over the files again and again, so long that reading ahead goes on to the end.
    const uint64_t steps =
        ((kWarmUp + kTrial) / model_.step) + 3 + (PrefetchBytes(model_) / model_.batch_bytes());
    std::vector<uint64_t> repeated(steps * model_.batch_size * accelerators_);
    for (uint64_t i = 0; i < repeated.size(); ++i) repeated[i] = i % files.size();
    ASSIGN_OR_RETURN(const Dataset dataset, files.Subset(repeated));

    std::vector<absl::Status> results(accelerators_);
    {
      start_ = Clock::Real().Now();
      std::vector<std::jthread> threads;
      for (uint64_t rank = 0; rank < accelerators_; ++rank) {
        threads.emplace_back([&, rank] {
          results[rank] = Train(dataset, rank);
          barrier_.arrive_and_drop();
        });
      }
    }
    for (const absl::Status& result : results) RETURN_IF_ERROR(result);
    return TrainingResult{.accelerators = accelerators_,
                          .busy = absl::FDivDuration(steps_ * model_.step, elapsed_),
                          .seconds = absl::ToDoubleSeconds(elapsed_),
                          .bytes = steps_ * model_.batch_bytes() * accelerators_};
  }

 private:
  // Runs while all the threads wait.
  struct EndStep {
    void operator()() const noexcept {
      if (trial->elapsed_ >= kTrial) return;
      const absl::Time now = Clock::Real().Now();
      if (trial->is_warm_) {
        ++trial->steps_;
        trial->elapsed_ = now - trial->start_;
      } else if (now - trial->start_ >= kWarmUp) {
        trial->is_warm_ = true;
        trial->start_ = now;
      }
    }
    Trial* trial;
  };

  absl::Status Train(const Dataset& dataset, uint64_t rank) {
    ASSIGN_OR_RETURN(Loader loader,
                     Loader::Create(dataset, {.batch_size = model_.batch_size,
                                              .shuffle = true,
                                              .rank = rank,
                                              .world_size = accelerators_,
                                              .prefetch_bytes = PrefetchBytes(model_)}));
    const auto is_whole = [&](const Sample& sample) {
      return sample.contents.size() == model_.sample_bytes;
    };
    while (elapsed_ < kTrial) {
      RETURN_IF_ERROR(CheckInterrupt());
      ASSIGN_OR_RETURN(const std::vector<Sample> batch, loader.Next());
      if (std::cmp_not_equal(std::ranges::count_if(batch, is_whole), model_.batch_size)) {
        return Error(EIO, "a batch came back short");
      }
      absl::SleepFor(model_.step);
      barrier_.arrive_and_wait();
    }
    return absl::OkStatus();
  }

  const Model& model_;
  const uint64_t accelerators_;
  std::barrier<EndStep> barrier_;
  bool is_warm_ = false;
  absl::Time start_;
  absl::Duration elapsed_;
  uint64_t steps_ = 0;
};

// It goes up fast until a trial fails. How far that falls short then tells where to look.
absl::StatusOr<TrainingResult> Search(const Model& model, const Dataset& files) {
  const uint64_t cap = MostThatFit(model);
  TrainingResult best;
  uint64_t too_many = cap + 1;
  for (uint64_t count = 1; count > best.accelerators;) {
    ASSIGN_OR_RETURN(TrainingResult result, Trial(model, count).Run(files));
    if (result.busy >= model.least_busy) {
      best = result;
      count = too_many > cap ? std::min(4 * count, cap) : (count + too_many) / 2;
    } else if (count == 1) {
      result.accelerators = 0;
      return result;
    } else {
      too_many = count;
      const auto guess =
          static_cast<uint64_t>(static_cast<double>(count) * result.busy / model.least_busy);
      count = std::min(std::max(guess, best.accelerators + 1), count - 1);
    }
  }
  best.is_capped = best.accelerators == cap;
  return best;
}

}  // namespace

uint64_t MostThatFit(const Model& model) {
  return std::min(MemoryBytes() / 2 / (model.batch_bytes() + PrefetchBytes(model)),
                  kMaxAccelerators);
}

absl::StatusOr<TrainingResult> EmulateTraining(const Client& client, const BenchPlan& plan,
                                               const Model& model) {
  RETURN_IF_ERROR(RemoveSamples(client, plan.directory));
  const uint64_t samples = plan.large_bytes / model.sample_bytes;
  {
    Progress progress(absl::StrCat("Writing samples for ", model.label),
                      samples * model.sample_bytes);
    RETURN_IF_ERROR(WriteSamples(client, plan, samples, model.sample_bytes, progress));
  }
  ASSIGN_OR_RETURN(const Dataset files, OpenSamples(client, plan.directory));
  ASSIGN_OR_RETURN(const TrainingResult result, Search(model, files));
  RETURN_IF_ERROR(RemoveSamples(client, plan.directory));
  return result;
}

}  // namespace millrace::cli
