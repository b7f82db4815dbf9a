// A GPU on the host, as far as our kernels need one. Each thread is a coroutine, and a seeded
// scheduler lets warps and asynchronous work go at very different speeds.
#pragma once

#include <cuda_runtime_api.h>
#include <ucontext.h>

#include <cstdint>
#include <deque>
#include <functional>
#include <set>
#include <stdexcept>
#include <string>
#include <vector>

#include "tests/sm100/model/allocator.h"

inline uint3 threadIdx, blockIdx;
inline dim3 blockDim, gridDim, clusterDim;

namespace model {

inline constexpr int kSharedLimit = 227 << 10;

struct Misuse : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Runs `kernel` on every thread, a cluster at a time. Throws Misuse if it breaks a rule or hangs.
void Run(int blocks, int threads, int cluster, int shared_bytes, std::function<void()> kernel);

// Ends the run unless `holds`.
void Require(bool holds, const char* rule);
bool Toss();

// A fixed number of threads meet here again and again, and must all come for the same reason.
class Meeting {
 public:
  // The last to come calls `action`, and then all go on.
  void Meet(int threads, const char* reason, uint64_t operands = 0,
            const std::function<void()>& action = {});

 private:
  int present_ = 0, round_ = 0;
  std::string_view reason_;
  uint64_t operands_ = 0;
};

struct Block {
  int rank;
  char* shared;  // Aligned to 1024 bytes. Like tensor memory, it starts as NaNs.
  int shared_bytes;
  Allocator tmem;
  Meeting all, with_peer;
  std::vector<Meeting> warps;
  std::deque<std::function<void()>> tensor_work;  // Completes in order.
  std::vector<std::function<void()>> copies;      // Complete in any order.
  int running;
  std::set<const void*> unawaited;  // Barriers on which a pair has arrived since the last wait.

  // `bytes` bytes at a shared-memory address.
  char* At(uint32_t address, int bytes) const;
};

struct Thread {
  Block* block;
  int index;
  std::function<bool()> is_ready;
  const char* awaits = nullptr;
  bool done = false;
  bool used_tmem = false, owes_fence_before = false, owes_fence_after = false;
  bool awaited_previous_kernel = false;
  std::vector<std::function<void()>> stores;  // To tensor memory or by cp.async, until it waits.
  std::set<int> box_stores;                   // By TMA: the numbers of those that have yet to read.
  int issued_boxes = 0, committed_boxes = 0;
  const void* offered = nullptr;  // To Exchange.
  void* gathered = nullptr;
  ucontext_t context;
};

Thread& Self();
Block& BlockOfRank(int rank);
int ClusterSize();
void WaitUntil(const char* what, std::function<bool()> is_ready);

void SyncWarp(const char* reason, uint64_t operands = 0, const std::function<void()>& action = {});
// Each lane of a warp gets all 32 lanes' `own`.
void Exchange(const void* own, void* all, size_t bytes);
void SyncBlock();
void SyncCluster();

// An mbarrier.
class Barrier {
 public:
  void init(int count) { *this = Barrier(count); }
  void arrive();
  void arrive(uint32_t rank);
  void arrive_and_expect_tx(int bytes);
  void wait(uint32_t parity) const;

  // By the hardware.
  void CountBytes(int bytes) { Update(0, -bytes); }
  void Commit() { orders_tmem_ = true, Update(1, 0); }

 private:
  explicit Barrier(int count) : count_(count), pending_(count) {}
  void Update(int arrivals, int bytes);

  int32_t bytes_ = 0;
  int8_t count_, pending_;
  uint8_t phase_ = 0;
  uint8_t orders_tmem_ = false;
};
static_assert(sizeof(Barrier) == 8);

inline Barrier& BarrierAt(const Block& block, uint32_t address) {
  return *reinterpret_cast<Barrier*>(block.At(address, sizeof(Barrier)));
}

}  // namespace model
