// Shuffles, votes and the other operations at which the lanes of a warp meet.
#pragma once

#include "block.h"

namespace kfemu {

// Readies each group of meeting lanes that is complete. Called when no lane of `warp` can run.
void CompleteMeetings(Warp& warp);

// Ends the run: some lanes of `warp` wait for others that will never come.
[[noreturn]] void ReportDeadlock(const Warp& warp);

}  // namespace kfemu
