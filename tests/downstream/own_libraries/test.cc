// Passes if warpkiln's libraries are built on this repository's CUDA, CUTLASS and TensorRT-LLM.
#include <iostream>

#include "kernels/common/environment.h"
#include "kernels/common/fail.h"
#include "kernels/common/log.h"
#include "tensorrt_llm/common/logger.h"
#include "tensorrt_llm/common/tllmException.h"

std::string CutlassOwner();

int main() {
  namespace trtllm = tensorrt_llm::common;
  std::string found = CutlassOwner();
  warpkiln::NoteKernel("op", "kernel");
  found += ", " + trtllm::Logger::getLogger()->last_message;
  found += warpkiln::PdlEnabled() ? ", overlap" : ", no overlap";
  try {
    warpkiln::FailInternally("thrown");
  } catch (const trtllm::TllmException& error) {
    found += ", " + std::string(error.what());
  }
  std::cout << found << "\n";
  return found != "downstream, op runs kernel, no overlap, downstream: thrown";
}
