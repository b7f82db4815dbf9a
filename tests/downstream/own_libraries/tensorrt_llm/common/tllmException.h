#pragma once

#include <stdexcept>
#include <string>

namespace tensorrt_llm::common {

struct TllmException : std::runtime_error {
  TllmException(const char* /*file*/, int /*line*/, const char* message)
      : std::runtime_error(std::string("downstream: ") + message) {}
};

}  // namespace tensorrt_llm::common
