#include "kernels/common/environment.h"

#include <strings.h>

#include <cstdlib>

#include "kernels/common/fail.h"
#include "tensorrt_llm/common/envUtils.h"

namespace warpkiln {

bool PdlEnabled() {
  static const bool enabled = [] {
    constexpr const char* kName = "WARPKILN_PDL";
    try {
      return tensorrt_llm::common::getIntEnv(kName).value_or(1) != 0;
    } catch (const std::logic_error&) {
      Fail<ValueError>(kName, " is '", std::getenv(kName), "', expected 0 or 1");
    }
  }();
  return enabled;
}

bool DebugLogEnabled() {
  static const bool enabled = [] {
    const char* level = std::getenv("WARPKILN_LOG_LEVEL");
    if (!level || !*level) return false;
    for (const char* quiet : {"info", "warning", "error"}) {
      if (strcasecmp(level, quiet) == 0) return false;
    }
    if (strcasecmp(level, "debug") == 0) return true;
    Fail<ValueError>("WARPKILN_LOG_LEVEL is '", level, "', expected debug, info, warning or error");
  }();
  return enabled;
}

}  // namespace warpkiln
