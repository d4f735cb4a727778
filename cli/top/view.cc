#include "cli/top/view.h"

#include <algorithm>
#include <clocale>
#include <cmath>
#include <cwchar>
#include <ranges>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "cli/terminal.h"
#include "cli/top/findings.h"
#include "cli/top/rates.h"
#include "common/text.h"

namespace millrace::cli {
namespace {

constexpr size_t kMostFindings = 5;
constexpr size_t kNarrowestName = 8;
constexpr std::string_view kGap = "  ";

// The longest start of printable `text` that fits, and the columns that it takes.
std::pair<std::string_view, size_t> StartOf(std::string_view text, size_t columns) {
  static const locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  const locale_t before = uselocale(utf8);
  size_t bytes = 0;
  size_t width = 0;
  while (bytes < text.size()) {
    std::mbstate_t state{};
    wchar_t character = '?';
    size_t length = std::mbrtowc(&character, &text[bytes], text.size() - bytes, &state);
    if (length == 0 || length > text.size()) length = 1;
    const size_t more = std::abs(wcwidth(character));
    if (more > columns - width) break;
    bytes += length;
    width += more;
  }
  uselocale(before);
  return {text.substr(0, bytes), width};
}

size_t WidthOf(std::string_view text) { return StartOf(text, SIZE_MAX).second; }

std::string Clip(std::string_view text, size_t columns) {
  if (WidthOf(text) <= columns) return std::string(text);
  return absl::StrCat(StartOf(text, std::max<size_t>(columns, 1) - 1).first, "~");
}

uint64_t Rounded(double number) { return static_cast<uint64_t>(std::min(number + 0.5, 1e18)); }

std::string Time(std::optional<double> seconds) {
  if (!seconds) return "-";
  if (*seconds >= 1) return absl::StrFormat("%.1f s", *seconds);
  return absl::StrFormat("%.*f ms", *seconds < 0.01 ? 2 : 0, *seconds * 1000);
}

struct Sheet {
  size_t names;  // So many columns of text come first. They give way if the screen is narrow.
  Table rows;    // With the header.
};

std::vector<std::string> RowOf(std::vector<std::string> cells, const Rates& rates,
                               const std::string& last, const std::string& very_last) {
  cells.insert(cells.end(),
               {FormatSize(Rounded(rates.read_bytes)), FormatSize(Rounded(rates.written_bytes)),
                WithCommas(Rounded(rates.operations)), last, very_last});
  return cells;
}

std::vector<std::string> UserRow(std::vector<std::string> cells, const Rates& rates) {
  return RowOf(std::move(cells), rates, absl::StrFormat("%.2f", rates.waiting),
               rates.loader_wait ? absl::StrFormat("%.0f%%", *rates.loader_wait * 100) : "-");
}

Sheet JobSheet(const proto::ClusterActivity& recent) {
  Sheet sheet{1, {{"JOB", "CLIENTS", "READ/s", "WRITE/s", "OPS/s", "WAITING", "LOADER"}}};
  for (const auto& job : recent.jobs()) {
    sheet.rows.push_back(UserRow({Printable(job.name()), WithCommas(job.clients())},
                                 {job.load(), recent.span_ms()}));
  }
  return sheet;
}

Sheet ClientSheet(const proto::ClusterActivity& recent) {
  Sheet sheet{3, {{"HOST", "CLIENT", "JOB", "READ/s", "WRITE/s", "OPS/s", "WAITING", "LOADER"}}};
  for (const auto& client : recent.clients()) {
    const std::string& description = client.description();
    const std::string process = description.substr(0, description.rfind(" on " + client.host()));
    sheet.rows.push_back(UserRow(
        {Printable(client.host()), process.empty() ? absl::StrCat(client.id()) : Printable(process),
         Printable(client.job())},
        {client.load(), recent.span_ms()}));
  }
  return sheet;
}

Sheet TargetSheet(const proto::ClusterActivity& recent) {
  std::vector<const proto::ClusterActivity::Target*> ranked;
  for (const auto& target : recent.targets()) ranked.push_back(&target);
  // Those in trouble come first, and the rest stay in their places.
  std::ranges::stable_partition(ranked, [](const auto* target) {
    return target->slowness() > 0 || !target->info().up() || target->seen().errors() > 0;
  });
  Sheet sheet{2, {{"TARGET", "HOST", "READ/s", "WRITE/s", "OPS/s", "LATENCY", "STATE"}}};
  for (const auto* target : ranked) {
    const proto::TargetInfo& info = target->info();
    const char* state = target->slowness() > 0 ? "slow" : "up";
    sheet.rows.push_back(RowOf(
        {absl::StrCat(info.id(), " ", Printable(info.name())), Printable(info.host())},
        {target->served(), recent.span_ms()},
        Time(Rates(target->seen(), recent.span_ms()).latency_seconds), info.up() ? state : "down"));
  }
  return sheet;
}

Lines Lay(const Sheet& sheet, size_t columns) {
  constexpr size_t kSteadyRate = 9;  // So that columns do not jump as the figures change.
  const std::vector<std::string>& header = sheet.rows.front();
  std::vector<size_t> widths(header.size());
  size_t total = kGap.size() * (widths.size() - 1);
  for (size_t i = 0; i < widths.size(); ++i) {
    if (header[i] == "READ/s" || header[i] == "WRITE/s") widths[i] = kSteadyRate;
    for (const auto& row : sheet.rows) widths[i] = std::max(widths[i], WidthOf(row[i]));
    total += widths[i];
  }
  for (const auto names = widths | std::views::take(sheet.names); total > columns; --total) {
    size_t& widest = *std::ranges::max_element(names);
    if (widest <= kNarrowestName) break;
    --widest;
  }
  Lines lines;
  for (const auto& row : sheet.rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string cell = Clip(row[i], widths[i]);
      const std::string padding(widths[i] - WidthOf(cell), ' ');
      absl::StrAppend(&line, i == 0 ? "" : kGap, i < sheet.names ? cell + padding : padding + cell);
    }
    lines.push_back(Clip(line, columns));
  }
  return lines;
}

std::string Summary(const proto::ClusterActivity& recent) {
  const Rates all(LoadOfAllJobs(recent), recent.span_ms());
  return absl::StrCat(Count(recent.jobs_size(), "job"),
                      " at work: ", FormatSize(Rounded(all.read_bytes)), "/s read, ",
                      FormatSize(Rounded(all.written_bytes)), "/s written, ",
                      WithCommas(Rounded(all.operations)), " operations/s");
}

}  // namespace

Lines Wrap(std::string_view text, size_t columns) {
  Lines lines;
  for (const std::string_view word : absl::StrSplit(text, ' ')) {
    if (!lines.empty() && WidthOf(lines.back()) + 1 + WidthOf(word) <= columns) {
      absl::StrAppend(&lines.back(), " ", word);
    } else {
      lines.push_back(Clip(absl::StrCat(lines.empty() ? "" : kGap, word), columns));
    }
  }
  return lines;
}

Lines Render(const proto::ClusterActivity& recent, By by, Room room) {
  Lines lines = Wrap(Summary(recent), room.columns);
  std::vector<std::string> findings = Findings(recent);
  if (room.lines != SIZE_MAX && findings.size() > kMostFindings) {
    findings[kMostFindings - 1] =
        absl::StrCat(findings.size() - kMostFindings + 1, " more: see --once.");
    findings.resize(kMostFindings);
  }
  for (const std::string& finding : findings) {
    std::ranges::move(Wrap("! " + finding, room.columns), std::back_inserter(lines));
  }
  lines.emplace_back();

  const auto make_sheet = by == By::kJob ? JobSheet : by == By::kClient ? ClientSheet : TargetSheet;
  Sheet sheet = make_sheet(recent);
  const size_t fitting = room.lines - std::min(room.lines, lines.size());
  const size_t rows = sheet.rows.size();
  if (rows > fitting) sheet.rows.resize(std::max<size_t>(fitting, 2) - 1);
  std::ranges::move(Lay(sheet, room.columns), std::back_inserter(lines));
  if (rows > sheet.rows.size()) {
    lines.push_back(Clip(absl::StrCat("and ", rows - sheet.rows.size(), " more"), room.columns));
  }
  lines.resize(std::min(lines.size(), room.lines));
  return lines;
}

}  // namespace millrace::cli
