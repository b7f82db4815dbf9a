#pragma once

#include <optional>

namespace tensorrt_llm::common {

// Every switch is off, whatever the environment says.
inline std::optional<int> getIntEnv(const char*) { return 0; }

}  // namespace tensorrt_llm::common
