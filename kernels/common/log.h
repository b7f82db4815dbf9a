// Tells which kernels ran: to the debug log, and to a recording if this thread keeps one.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace warpkiln {

// Call it just before the launch.
void NoteKernel(std::string_view op, std::string_view kernel);

// (op, kernel) for each launch.
using KernelRecording = std::vector<std::pair<std::string, std::string>>;

void StartRecordingKernels();
KernelRecording StopRecordingKernels();

}  // namespace warpkiln
