#include "kernels/common/fail.h"

#include "tensorrt_llm/common/tllmException.h"

namespace warpkiln {

void FailInternally(const std::string& message, const char* file, int line) {
  throw tensorrt_llm::common::TllmException(file, line, message.c_str());
}

}  // namespace warpkiln
