#include "kernels/gemm/cuinfer/library.h"

#include <dlfcn.h>

#include <map>
#include <mutex>

#include "kernels/common/fail.h"

namespace warpkiln::cuinfer {
namespace {

constexpr int kHostPointers = 0, kFloat32 = 0, kFloat16 = 2, kAsItIs = 0, kNoCustomOption = 0;

using CustomGemm = int(void* handle, void* stream, int pointer_mode, int op_a, int op_b, int m,
                       int n, int k, const void* alpha, const void* a, int a_type, int a_leading,
                       long long a_stride, const void* b, int b_type, int b_leading,
                       long long b_stride, const void* beta, void* c, int c_type, int c_leading,
                       long long c_stride, int batch, int compute_type, int scale_type,
                       const void* custom_host, const void* custom_device, int custom_option);

void Check(int status, const char* function) {
  if (status != 0) Fail<std::runtime_error>(function, " failed with status ", status);
}

class Library {
 public:
  Library() {
    for (const char* name : {"libcuinfer.so", "libcuinfer.so.7"}) {
      if ((module_ = dlopen(name, RTLD_NOW | RTLD_LOCAL))) break;
      if (error_.empty()) error_ = dlerror();
    }
    if (!module_) return;
    error_.clear();
    Require(create_, "cuinferCreate");
    Require(destroy_, "cuinferDestroy");
    Require(gemm_, "cuinferCustomGemm");
    // These are Iluvatar's own, from the runtime that the library links.
    Find(get_device_, "cudaGetDevice");
    Find(set_device_, "cudaSetDevice");
  }

  ~Library() {
    for (const auto& [device, handle] : handles_) destroy_(handle);
  }

  const std::string& error() const { return error_; }

  void Enqueue(const Product& p, int device, Stream stream) {
    const float alpha = 1;
    const std::lock_guard lock(mutex_);  // Threads share the handles.
    const OnDevice scope(*this, device);
    Check(gemm_(HandleOf(device), stream, kHostPointers, p.transposes_a, kAsItIs, p.m, p.n, p.k,
                &alpha, p.a.data, kFloat16, p.a.leading, p.a.stride, p.b.data, kFloat16,
                p.b.leading, p.b.stride, &p.beta, p.c.data, kFloat16, p.c.leading, p.c.stride,
                p.batch, kFloat32, kFloat32, nullptr, nullptr, kNoCustomOption),
          "cuinferCustomGemm");
  }

 private:
  // A handle belongs to the device that was current when it was made.
  class OnDevice {
   public:
    OnDevice(const Library& library, int device) : library_(library) {
      if (!library.get_device_ || !library.set_device_) return;
      int current;
      Check(library.get_device_(&current), "cudaGetDevice");
      if (current == device) return;
      Check(library.set_device_(device), "cudaSetDevice");
      restore_ = current;
    }
    ~OnDevice() {
      if (restore_ >= 0) library_.set_device_(restore_);
    }

   private:
    const Library& library_;
    int restore_ = -1;
  };

  template <class Function>
  bool Find(Function*& function, const char* name) {
    return (function = reinterpret_cast<Function*>(dlsym(module_, name)));
  }

  template <class Function>
  void Require(Function*& function, const char* name) {
    if (!Find(function, name)) error_ = Concat("libcuinfer.so lacks ", name);
  }

  void* HandleOf(int device) {
    if (const auto found = handles_.find(device); found != handles_.end()) return found->second;
    void* handle = nullptr;
    Check(create_(&handle), "cuinferCreate");
    return handles_[device] = handle;
  }

  void* module_ = nullptr;
  std::string error_;
  int (*create_)(void**) = nullptr;
  int (*destroy_)(void*) = nullptr;
  CustomGemm* gemm_ = nullptr;
  int (*get_device_)(int*) = nullptr;
  int (*set_device_)(int) = nullptr;
  std::mutex mutex_;
  std::map<int, void*> handles_;
};

Library& Loaded() {
  static Library library;
  return library;
}

}  // namespace

const std::string& LoadError() { return Loaded().error(); }

void Enqueue(const Product& product, int device, Stream stream) {
  Loaded().Enqueue(product, device, stream);
}

}  // namespace warpkiln::cuinfer
