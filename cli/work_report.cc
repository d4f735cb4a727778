#include "cli/work_report.h"

#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/text.h"

namespace millrace::cli {

std::string DescribeWork(const proto::ClusterStatus::Work& work) {
  std::vector<std::string> jobs;
  const auto add = [&](uint64_t blobs, std::string_view verb) {
    if (blobs > 0) jobs.push_back(absl::StrCat(Count(blobs, "blob"), " to ", verb));
  };
  add(work.repair_blobs(), "repair");
  add(work.drain_blobs(), "drain");
  add(work.convert_blobs(), "convert");
  if (work.rebalancing()) jobs.emplace_back("rebalancing");
  if (jobs.empty()) return "";
  std::string text = absl::StrJoin(jobs, ", ");
  // The bytes of bad chunks are not known in advance.
  if (work.bytes_left() == 0) return text;
  absl::StrAppend(&text, "; ", FormatSize(work.bytes_done()), " of ",
                  FormatSize(work.bytes_done() + work.bytes_left()), " moved");
  if (work.has_seconds_left()) {
    absl::StrAppend(&text, ", about ", millrace::FormatDuration(absl::Seconds(work.seconds_left())),
                    " left");
  }
  return text;
}

admin::OnWork ShowWorkOn(StatusLine& line) {
  return [&line](const proto::ClusterStatus::Work& work) {
    const std::string text = DescribeWork(work);
    line.Show(text.empty() ? "Waiting for metad" : text);
  };
}

}  // namespace millrace::cli
