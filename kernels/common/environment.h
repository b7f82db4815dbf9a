// Switches read from the environment, once a process.
#pragma once

namespace warpkiln {

// Programmatic dependent launch is on unless WARPKILN_PDL=0.
bool PdlEnabled();

// WARPKILN_LOG_LEVEL=debug logs the kernel that each call runs.
bool DebugLogEnabled();

}  // namespace warpkiln
