// Which targets are slower than their fellows, judged by the calls that clients have made.
//
// A popular target answers late because of its queue, but gets through much. One that is seldom
// asked gets through little, but answers soon. A slow one does badly at both.
#pragma once

#include <map>

#include "common/ids.h"
#include "proto/activity.pb.h"

namespace millrace::metad {

// For each slow one, how many times as long its calls take as the median target's.
std::map<TargetId, double> FindSlowTargets(const std::map<TargetId, proto::Load>& seen);

}  // namespace millrace::metad
