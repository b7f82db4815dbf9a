// Makes torch's CPU tensors look like a ROCm build's GPU tensors, by wrapping the table through
// which the binding reads them.
#include "dlpack/dlpack.h"

namespace {

const DLPackExchangeAPI* torch_table;
int device;

int Describe(void* tensor, DLTensor* view) {
  const int status = torch_table->dltensor_from_py_object_no_sync(tensor, view);
  if (status == 0 && device >= 0 && view->device.device_type == kDLCPU) {
    view->device = {kDLROCM, device};
  }
  return status;
}

int CurrentStream(DLDeviceType type, int32_t index, void** stream) {
  *stream = reinterpret_cast<void*>(uintptr_t(100 * type + index));
  return 0;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

const DLPackExchangeAPI* ModelWrapExchange(const DLPackExchangeAPI* table) {
  static DLPackExchangeAPI wrapped;
  wrapped = *(torch_table = table);
  wrapped.dltensor_from_py_object_no_sync = Describe;
  wrapped.current_work_stream = CurrentStream;
  return &wrapped;
}

// With -1 they are on the CPU again.
void ModelPlaceTensors(int index) { device = index; }
}
#pragma GCC visibility pop
