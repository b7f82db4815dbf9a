// A libcuinfer.so for host memory. It is strictly column-major, and refuses every argument that
// the real one is not known to take. It also makes torch's CPU tensors pass for CUDA ones, as
// Iluvatar's torch does with its own.
#include <cstdint>

#include "dlpack/dlpack.h"

#define EXPORT extern "C" __attribute__((visibility("default")))

// The tests read and set these.
struct State {
  int tensor_device, current_device;
  int create_status, gemm_status;
  int created, calls, last_op_a;
  intptr_t current_stream, last_stream;
};
EXPORT State state;
State state;

namespace {

constexpr int kBadParameter = 3;

struct Handle {
  int device;
};

DLPackExchangeAPI torch_api, posing_api;

}  // namespace

EXPORT const void* PoseAsCuda(const DLPackExchangeAPI* real) {
  torch_api = posing_api = *real;
  posing_api.dltensor_from_py_object_no_sync = [](void* object, DLTensor* tensor) {
    const int status = torch_api.dltensor_from_py_object_no_sync(object, tensor);
    tensor->device = {kDLCUDA, state.tensor_device};
    return status;
  };
  posing_api.current_work_stream = [](DLDeviceType, int32_t, void** stream) {
    *stream = reinterpret_cast<void*>(state.current_stream);
    return 0;
  };
  return &posing_api;
}

EXPORT int cudaGetDevice(int* device) {
  *device = state.current_device;
  return 0;
}

EXPORT int cudaSetDevice(int device) {
  state.current_device = device;
  return 0;
}

EXPORT int cuinferCreate(Handle** handle) {
  if (state.create_status) return state.create_status;
  *handle = new Handle{state.current_device};
  ++state.created;
  return 0;
}

EXPORT int cuinferDestroy(Handle* handle) {
  delete handle;
  return 0;
}

EXPORT int cuinferCustomGemm(Handle* handle, void* stream, int pointer_mode, int op_a, int op_b,
                             int m, int n, int k, const float* alpha, const _Float16* a, int a_type,
                             int lda, long long stride_a, const _Float16* b, int b_type, int ldb,
                             long long stride_b, const float* beta, _Float16* c, int c_type,
                             int ldc, long long stride_c, int batch, int compute_type,
                             int scale_type, const void* host, const void* device, int option) {
  if (state.gemm_status) return state.gemm_status;
  const bool placed =
      handle->device == state.current_device && handle->device == state.tensor_device;
  const bool known = pointer_mode == 0 && (op_a == 0 || op_a == 1) && op_b == 0 && a_type == 2 &&
                     b_type == 2 && c_type == 2 && compute_type == 0 && scale_type == 0 && !host &&
                     !device && option == 0;
  const bool sized = m > 0 && n > 0 && k > 0 && batch > 0 && lda >= (op_a ? k : m) && ldb >= k &&
                     ldc >= m && stride_a > 0 && stride_b > 0 && stride_c > 0;
  if (!placed || !known || !sized) return kBadParameter;
  ++state.calls;
  state.last_op_a = op_a;
  state.last_stream = reinterpret_cast<intptr_t>(stream);

  for (int layer = 0; layer < batch; ++layer, a += stride_a, b += stride_b, c += stride_c) {
    for (int64_t col = 0; col < n; ++col) {
      for (int64_t row = 0; row < m; ++row) {
        float sum = 0;
        for (int64_t i = 0; i < k; ++i) {
          sum += float(op_a ? a[row * lda + i] : a[i * lda + row]) * float(b[col * ldb + i]);
        }
        _Float16& result = c[col * ldc + row];
        result = _Float16(*alpha * sum + (*beta ? *beta * float(result) : 0));
      }
    }
  }
  return 0;
}
