#include "common/log.h"

#include <fcntl.h>
#include <spdlog/sinks/base_sink.h>
#include <spdlog/spdlog.h>
#include <sys/stat.h>

#include <cstdio>
#include <cstdlib>
#include <memory>
#include <mutex>

#include "absl/base/no_destructor.h"
#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/log/log_entry.h"
#include "absl/log/log_sink.h"
#include "absl/log/log_sink_registry.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/time/clock.h"
#include "common/clock.h"
#include "common/error.h"
#include "common/flood_gate.h"
#include "common/printable.h"
#include "common/text.h"
#include "common/unique_fd.h"
#include "common/warning.h"

namespace millrace {
namespace {

constexpr std::chrono::seconds kSummaryPeriod(10);

// The file behind standard error. It goes by its directory's descriptor, so that may move.
class LogFile {
 public:
  absl::Status Open(const LogOptions& options) {
    const std::filesystem::path parent = options.file.parent_path();
    directory_ = UniqueFd(open(parent.empty() ? "." : parent.c_str(), O_PATH | O_CLOEXEC));
    name_ = options.file.filename();
    max_bytes_ = options.file_bytes;
    if (directory_ && Redirect(O_CREAT, 0644)) return absl::OkStatus();
    return SystemError("cannot open the log " + Quote(options.file.native()));
  }

  // If this fails, the log goes on in the file that it has.
  void RotateIfFull() const {
    struct stat now{};
    if (!directory_ || fstat(STDERR_FILENO, &now) != 0 || !S_ISREG(now.st_mode) ||
        static_cast<uint64_t>(now.st_size) < max_bytes_) {
      return;
    }
    // The name may be a link, such as /dev/stderr, or somebody else may have rotated it.
    if (struct stat named{};
        fstatat(directory_.get(), name_.c_str(), &named, AT_SYMLINK_NOFOLLOW) == 0) {
      if (!S_ISREG(named.st_mode)) return;
      for (int age = LogOptions::kOldFiles; age > 0; --age) {
        renameat(directory_.get(), NameAt(age - 1).c_str(), directory_.get(), NameAt(age).c_str());
      }
    }
    std::ignore = Redirect(O_CREAT | O_EXCL, now.st_mode & ACCESSPERMS);
  }

 private:
  std::string NameAt(int age) const { return age == 0 ? name_ : absl::StrCat(name_, ".", age); }

  bool Redirect(int flags, mode_t mode) const {
    const UniqueFd file(
        openat(directory_.get(), name_.c_str(), flags | O_WRONLY | O_APPEND | O_CLOEXEC, mode));
    return file && dup2(file.get(), STDOUT_FILENO) >= 0 && dup2(file.get(), STDERR_FILENO) >= 0;
  }

  UniqueFd directory_;
  std::string name_;
  uint64_t max_bytes_ = 0;
};

std::string JsonString(std::string_view text) {
  return absl::StrCat("\"", absl::StrReplaceAll(Printable(text), {{"\\", "\\\\"}, {"\"", "\\\""}}),
                      "\"");
}

class LineSink final : public spdlog::sinks::base_sink<std::mutex> {
 public:
  LineSink(std::string name, LogFormat format, LogFile file)
      : name_(std::move(name)), format_(format), file_(std::move(file)) {}

  void Summarize(absl::Time now) {
    const std::scoped_lock lock(mutex_);
    WriteSummaries(now);
  }

 private:
  void sink_it_(const spdlog::details::log_msg& message) override {
    const absl::Time now = Clock::Real().Now();
    const std::string_view text(message.payload.data(), message.payload.size());
    WriteSummaries(now);
    if (gate_.Admit(text, now)) Write(message.level, text);
  }

  void flush_() override { WriteSummaries(Clock::Real().Now()); }

  void WriteSummaries(absl::Time now) {
    for (const std::string& summary : gate_.TakeSummaries(now)) Write(spdlog::level::warn, summary);
  }

  void Write(spdlog::level::level_enum level, std::string_view text) const {
    const std::string time = absl::FormatTime("%Y-%m-%dT%H:%M:%E3S%Ez", absl::Now(), zone_);
    const spdlog::string_view_t level_name = spdlog::level::to_string_view(level);
    const std::string_view word(level_name.data(), level_name.size());
    const std::string line =
        format_ == LogFormat::kJson
            ? absl::StrCat(R"({"time":")", time, R"(","level":")", word, R"(","name":)",
                           JsonString(name_), R"(,"message":)", JsonString(text), "}\n")
            : absl::StrCat(time, " ", word, " ", Printable(name_), ": ", Printable(text), "\n");
    std::fwrite(line.data(), 1, line.size(), stderr);
    file_.RotateIfFull();
  }

  const std::string name_;
  const LogFormat format_;
  const LogFile file_;
  const absl::TimeZone zone_ = absl::LocalTimeZone();
  FloodGate gate_;  // Guarded by mutex_.
};

// What gRPC and protobuf have to say, and failed CHECKs.
class LibrarySink final : public absl::LogSink {
 public:
  explicit LibrarySink(std::shared_ptr<spdlog::logger> logger) : logger_(std::move(logger)) {}

  void Send(const absl::LogEntry& entry) override {
    if (entry.log_severity() < absl::LogSeverity::kError) return;
    logger_->error("{}:{}: {}", entry.source_basename(), entry.source_line(), entry.text_message());
  }

 private:
  const std::shared_ptr<spdlog::logger> logger_;
};

}  // namespace

absl::StatusOr<LogFormat> ParseLogFormat(std::string_view text) {
  if (text == "text") return LogFormat::kText;
  if (text == "json") return LogFormat::kJson;
  return Error(EINVAL, Quote(text) + " is neither text nor json");
}

absl::StatusOr<uint64_t> ParseLogSize(std::string_view text) {
  ASSIGN_OR_RETURN(const uint64_t bytes, ParseSize(text));
  if (bytes < LogOptions::kMinFileBytes) return Error(EINVAL, "a log needs at least 1K");
  return bytes;
}

absl::Status StartLog(const std::string& name, const LogOptions& options) {
  LogFile file;
  if (!options.file.empty()) RETURN_IF_ERROR(file.Open(options));
  static const absl::NoDestructor sink(
      std::make_shared<LineSink>(name, options.format, std::move(file)));
  const auto logger = std::make_shared<spdlog::logger>(name, *sink);
  spdlog::set_default_logger(logger);
  spdlog::flush_every(kSummaryPeriod);
  std::atexit([] { (*sink)->Summarize(absl::InfiniteFuture()); });
  SendWarningsToLog();

  static absl::NoDestructor<LibrarySink> libraries(logger);
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);  // That has the stack.
  absl::AddLogSink(&*libraries);
  return absl::OkStatus();
}

}  // namespace millrace
