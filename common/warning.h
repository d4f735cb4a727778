// Logging for code that runs inside users' programs. It goes to standard error, and leaves alone
// whatever the program itself does with spdlog.
#pragma once

#include <string_view>

namespace millrace {

// Floods are cut short, as FloodGate says.
void Warn(std::string_view message);

// For our own daemons: from now on, warnings go to spdlog's default logger.
void SendWarningsToLog();

}  // namespace millrace
