// Turns the crashes that emulation explains into faults, and passes the rest on.
#pragma once

namespace kfemu {

// Call it with the device locked, before the calling thread runs a kernel.
void WatchSignals();

}  // namespace kfemu
