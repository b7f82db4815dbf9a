// The tensor-memory library on the model: its own protocol passes, and each misuse is rejected.
#include "kernels/device/sm100/tensor_memory.cuh"
#include "tests/sm100/cases.h"

namespace {

using namespace warpkiln::sm100;
using enum CtaGroup;

constexpr int kThreads = 256, kRepeats = 20;  // Each repeat has another schedule.
constexpr Columns k32 = Columns::Of<32>(), k64 = Columns::Of<64>();
constexpr Columns k256 = Columns::Of<256>(), k512 = Columns::Of<512>();

TmemSlot& Slot(int index = 0) { return reinterpret_cast<TmemSlot*>(ptx::DynamicShared())[index]; }
int Warp() { return threadIdx.x / 32; }

void Sync() {
  FenceBeforeSync();
  ptx::SyncBlock();
  FenceAfterSync();
}

void Run(int cluster, const std::function<void()>& kernel) {
  for (int i = 0; i < kRepeats; ++i) model::Run(cluster, kThreads, cluster, 64, kernel);
}

// The first warpgroup writes the last 16 columns, and the second reads them.
void PassValues(TmemPtr<uint32_t, 32> memory, Columns columns) {
  const auto last = memory.Advance<16>(columns.count() / 16 - 1);
  const auto expected = [](int i) { return blockIdx.x << 16 | threadIdx.x % 128 << 4 | i; };
  uint32_t values[16];
  if (Warp() < 4) {
    for (int i = 0; i < 16; ++i) values[i] = expected(i);
    Store(last, values);
    AwaitStores();
  }
  Sync();
  if (Warp() < 4) return;
  Load(last, values);
  for (int i = 0; i < 16; ++i) model::Require(values[i] == expected(i), "a value was lost");
}

template <CtaGroup kGroup>
void TestOwner(const std::string& group) {
  for (int count = 32; count <= 512; count *= 2) {
    Case(group + " owns " + std::to_string(count) + " columns", [&] {
      Run(int(kGroup), [columns = Columns::Checked(count)] {
        const TensorMemory<kGroup> memory(Slot(), columns);
        PassValues(memory.template get<uint32_t>(), columns);
      });
    });
  }
  Case(group + " frees after an early return", [] {
    Run(2 * int(kGroup), [] {
      const TensorMemory<kGroup> memory(Slot(), k64);
      if (Warp() < 4) return;
      float values[16];
      Load(memory.template get<float>(), values);
    });
  });
}

void Rejects(const std::string& message, int cluster, const std::function<void()>& kernel) {
  Case("rejects with: " + message, [&] {
    try {
      Run(cluster, kernel);
    } catch (const model::Misuse& error) {
      if (std::string(error.what()).find(message) == std::string::npos) throw;
      return;
    }
    Expect(false);
  });
}

// `steps` runs in the first warp alone.
void RejectsSteps(const std::string& message, const std::function<void()>& steps) {
  Rejects(message, 1, [&] {
    if (Warp() == 0) steps();
  });
}

TmemPtr<uint32_t, 32> Take(Columns columns, int slot = 0) {
  Allocate(Slot(slot), columns);
  return Retrieve<uint32_t>(Slot(slot));
}

void TestMisusedSteps() {
  RejectsSteps("without freeing", [] { Take(k32); });
  RejectsSteps("no allocation", [] {
    const auto memory = Take(k32);
    Free(memory, k32), Free(memory, k32);
  });
  RejectsSteps("no allocation", [] { Free(Take(k64).Advance<32>(), k32); });
  RejectsSteps("other columns", [] { Free(Take(k64), k32); });
  RejectsSteps("relinquished", [] { RelinquishPermit(), Take(k32); });
  RejectsSteps("larger than the one before", [] { Take(k32), Take(k64, 1); });
  RejectsSteps("holds itself", [] { Take(k512), Take(k32, 1); });
  RejectsSteps("power of two", [] { ptx::Alloc<1>(0, 48); });
  RejectsSteps("threads differ", [] { Take(Columns::Checked(threadIdx.x ? 32 : 64)); });
  RejectsSteps("awaits the rest of its warp", [] {
    if (threadIdx.x == 0) Take(k32);
  });
  RejectsSteps("outside shared memory", [] {
    TmemSlot local;
    Allocate(local, k32);
  });
  Rejects("two warps", 1, [] {
    if (Warp() < 2) Free(Take(k32, Warp()), k32);
  });
}

void TestMisusedAccesses() {
  static uint32_t values[16];
  RejectsSteps("outside the allocated", [] { Load(Take(k32).Advance<24>(), values); });
  Rejects("outside the allocated", 1, [] {
    TmemPtr<uint32_t> escaped(0);
    {
      const TensorMemory<> memory(Slot(), k32);
      escaped = memory.get<uint32_t>();
    }
    Load(escaped, values);
  });
  Rejects("relinquished", 1, [] { const TensorMemory<> first(Slot(), k32), second(Slot(1), k32); });
  Rejects("hang", 1, [] {
    if (Warp() == 0) const TensorMemory<> memory(Slot(), k32);
  });

  const auto with_owner = [](const char* message, void (*use)(TmemPtr<uint32_t, 32>)) {
    Rejects(message, 1, [use] {
      const TensorMemory<> memory(Slot(), k32);
      use(memory.get<uint32_t>());
    });
  };
  with_owner("lanes of another", [](auto memory) { ptx::Load(memory.address(), values); });
  with_owner("stores in flight", [](auto memory) { Store(memory, values); });
  with_owner("the fence before", [](auto memory) { Load(memory, values), ptx::SyncBlock(); });
  with_owner("the fence after", [](auto memory) { ptx::SyncBlock(), Load(memory, values); });
}

void TestMisusedPairs() {
  const auto after_start = [](const char* message, void (*steps)()) {
    Rejects(message, 2, [steps] {
      ptx::SyncCluster();
      FenceAfterSync();
      if (Warp() == 0) steps();
    });
  };
  Rejects("no such block", 1, [] { const TensorMemory<kPair> memory(Slot(), k32); });
  Rejects("known to run", 2, [] {
    if (Warp() == 0) Allocate<kPair>(Slot(), k32);
  });
  after_start("awaits tcgen05.alloc", [] {
    if (blockIdx.x == 0) Allocate<kPair>(Slot(), k32);
  });
  after_start("threads differ", [] { Allocate<kPair>(Slot(blockIdx.x), k32); });
  after_start("both CTA groups", [] {
    Allocate<kPair>(Slot(), k32);
    Free<kOne>(Retrieve<float>(Slot()), k32);
  });
  after_start("no barrier after its last access", [] {
    float values[16];
    Allocate<kPair>(Slot(), k32);
    Load(Retrieve<float>(Slot()), values);
    Free<kPair>(Retrieve<float>(Slot()), k32);
  });
}

}  // namespace

int main() {
  TestOwner<kOne>("a block");
  TestOwner<kPair>("a pair");
  Case("the steps make two allocations", [] {
    Run(1, [] {
      if (Warp() == 1) Allocate(Slot(0), k256), Allocate(Slot(1), k64), RelinquishPermit();
      Sync();
      PassValues(Retrieve<uint32_t>(Slot(0)), k256);
      PassValues(Retrieve<uint32_t>(Slot(1)), k64);
      Sync();
      if (Warp() == 1) Free(Retrieve<float>(Slot(0)), k256), Free(Retrieve<float>(Slot(1)), k64);
    });
  });
  Case("a count that is no constant is checked when it comes", [] {
    std::vector<int> accepted;
    for (int count = -1024; count <= 2048; ++count) {
      try {
        accepted.push_back(Columns::Checked(count).count());
      } catch (const std::invalid_argument& error) {
        Expect(std::string(error.what()).starts_with("columns is " + std::to_string(count)));
      }
    }
    Expect(accepted == std::vector{32, 64, 128, 256, 512});
  });
  TestMisusedSteps();
  TestMisusedAccesses();
  TestMisusedPairs();
  return failed_cases > 0;
}
