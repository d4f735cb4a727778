// The checks that need no cluster.
#pragma once

#include <filesystem>
#include <set>

#include "cli/doctor/finding.h"

namespace millrace::cli {

Finding ExamineFuse();
Finding ExamineLockedMemory();
Finding ExamineIoUring();
Finding ExamineRdma();

// Leaves nothing in the directory.
Finding ExamineDirectIo(const std::filesystem::path& directory);

// Whether those of the files that have a key or a token are their owners' alone.
Findings ExamineSecrets(const std::set<std::filesystem::path>& files);

}  // namespace millrace::cli
