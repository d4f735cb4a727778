// What one of `doctor`'s checks has found.
#pragma once

#include <string>
#include <utility>
#include <vector>

namespace millrace::cli {

struct Finding {
  enum class State {
    kOk,
    kSkipped,
    kWarning,  // It works, but not as well as it could.
    kProblem,
  };

  static Finding Ok(std::string check, std::string detail) {
    return {State::kOk, std::move(check), std::move(detail), ""};
  }
  static Finding Skipped(std::string check, std::string detail) {
    return {State::kSkipped, std::move(check), std::move(detail), ""};
  }
  static Finding Warning(std::string check, std::string detail, std::string remedy) {
    return {State::kWarning, std::move(check), std::move(detail), std::move(remedy)};
  }
  static Finding Problem(std::string check, std::string detail, std::string remedy) {
    return {State::kProblem, std::move(check), std::move(detail), std::move(remedy)};
  }

  State state;
  std::string check;
  std::string detail;
  std::string remedy;
};

using Findings = std::vector<Finding>;

}  // namespace millrace::cli
