#include "kernels/common/log.h"

#include <cstdlib>
#include <optional>

#include "kernels/common/environment.h"
#include "kernels/common/fail.h"
#include "tensorrt_llm/common/logger.h"

namespace warpkiln {
namespace {

using tensorrt_llm::common::Logger;

thread_local std::optional<KernelRecording> recording;

// The logger is touched only when we log, so a bad TLLM_LOG_LEVEL cannot fail any other call.
void LogDebug(const std::string& message) {
  Logger* logger = nullptr;
  try {
    logger = Logger::getLogger();
  } catch (const std::runtime_error&) {
    Fail<ValueError>("TLLM_LOG_LEVEL is '", std::getenv("TLLM_LOG_LEVEL"),
                     "', expected trace, debug, info, warning or error");
  }
  if (!logger->isEnabled(Logger::DEBUG)) logger->setLevel(Logger::DEBUG);
  logger->log(Logger::DEBUG, "warpkiln: %s", message.c_str());
}

}  // namespace

void NoteKernel(std::string_view op, std::string_view kernel) {
  if (DebugLogEnabled()) LogDebug(Concat(op, " runs ", kernel));
  if (recording) recording->emplace_back(op, kernel);
}

void StartRecordingKernels() { recording.emplace(); }

KernelRecording StopRecordingKernels() {
  return std::exchange(recording, std::nullopt).value_or(KernelRecording{});
}

}  // namespace warpkiln
