#include "tests/amd/model/block.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <string>
#include <vector>

#include "tests/amd/model/wave.h"

model::Indices model_indices;
int model_gfx, model_planted_bug;

// ucontext's switch makes a system call, which costs more than all else that most lanes do.
extern "C" void SwitchStack(void** save, void* next);
extern "C" void StartLane();
asm(R"(
.pushsection .text
SwitchStack:
  .irp name, rbp, rbx, r12, r13, r14, r15
  push %\name
  .endr
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  .irp name, r15, r14, r13, r12, rbx, rbp
  pop %\name
  .endr
  ret
StartLane:  # The kernel's parameters are on top of the stack, where a large struct is passed.
  mov (%rsp), %rdi  # One of at most 16 bytes comes in registers, the second by its fields' types.
  mov 8(%rsp), %rsi
  movq %rsi, %xmm0
  call *%r15
  call *%r14
.popsection
)");

namespace model {
namespace {

constexpr size_t kMaxThreads = 1024, kStackBytes = (64 << 10) + 64, kLdsSpace = 1 << 19;
constexpr size_t kLdsGuardBytes = 4096;

enum class State { kReady, kAtInstruction, kAtBarrier, kAsleep, kEnded };

struct Lane {
  void* stack;
  State state;
  Instruction instruction;
  void* arguments;
};

Lane* current;
void* scheduler;

void Suspend(State state) {
  current->state = state;
  SwitchStack(&current->stack, scheduler);
}

void EndLane() { Suspend(State::kEnded); }

void* NewStack(const Launch& launch, unsigned thread) {
  alignas(64) static char stacks[kMaxThreads][kStackBytes];
  char* const parameters = stacks[thread] + (kStackBytes - launch.parameters.size()) / 64 * 64;
  std::ranges::copy(launch.parameters, parameters);
  void** const frame = reinterpret_cast<void**>(parameters) - 7;
  frame[0] = launch.kernel;
  frame[1] = reinterpret_cast<void*>(EndLane);
  frame[6] = reinterpret_cast<void*>(StartLane);
  return frame;
}

class Block {
 public:
  Block(const Launch& launch, std::span<char> lds)
      : wave_lanes_(launch.wave_lanes), waves_((launch.threads - 1) / wave_lanes_ + 1, Wave(lds)) {
    for (unsigned thread = 0; thread < launch.threads; ++thread) {
      lanes_.push_back({NewStack(launch, thread), State::kReady});
    }
    lanes_.resize(waves_.size() * wave_lanes_, {nullptr, State::kEnded});
  }

  void Run(bool last_wave_first) {
    for (int idle_rounds = 0;;) {
      bool moved = false;
      for (size_t i = 0; i < waves_.size(); ++i) {
        moved |= RunWave(last_wave_first ? waves_.size() - 1 - i : i);
      }
      if (!Wake(State::kAsleep)) {
        if (!Wake(State::kAtBarrier)) return;
      } else if ((idle_rounds = moved ? 0 : idle_rounds + 1) == 2) {
        Require(std::ranges::any_of(waves_, &Wave::LandSignallingCopy),
                "a wave waits at an LDS barrier for ever");
        idle_rounds = 0;
      }
    }
  }

 private:
  bool Wake(State state) {
    bool any = false;
    for (Lane& lane : lanes_) {
      if (lane.state == state) lane.state = State::kReady, any = true;
    }
    return any;
  }

  // Until it can go no further. Returns whether it executed any instruction of the whole wave.
  bool RunWave(size_t wave) {
    const std::span<Lane> lanes(&lanes_[wave * wave_lanes_], wave_lanes_);
    for (bool moved = false;; moved = true) {
      for (unsigned i = 0; i < wave_lanes_; ++i) {
        if (lanes[i].state != State::kReady) continue;
        model_indices.thread = {unsigned(wave * wave_lanes_ + i), 0, 0};
        model_indices.lane = i;
        current = &lanes[i];
        SwitchStack(&scheduler, current->stack);
      }
      const auto first = std::ranges::find(lanes, State::kAtInstruction, &Lane::state);
      if (first == lanes.end()) return moved;
      void* arguments[64] = {};
      for (unsigned i = 0; i < wave_lanes_; ++i) {
        Lane& lane = lanes[i];
        if (lane.state != State::kAtInstruction || lane.instruction != first->instruction) continue;
        arguments[i] = lane.arguments;
        lane.state = State::kReady;
      }
      waves_[wave].Execute(first->instruction, {arguments, wave_lanes_});
    }
  }

  const unsigned wave_lanes_;
  std::vector<Wave> waves_;
  std::vector<Lane> lanes_;
};

}  // namespace

void Run(const Launch& launch) {
  static bool reversed;
  const std::span<char> lds(ModelDynamicLds(), launch.dynamic_lds_bytes);
  const std::string poison(kLdsGuardBytes, char(kPoison));
  const Dim3 grid = model_indices.grid_size = launch.grid;
  model_indices.block_size = {launch.threads};
  for (uint64_t i = 0; i < uint64_t{grid.x} * grid.y * grid.z; ++i) {
    model_indices.block = {unsigned(i % grid.x), unsigned(i / grid.x % grid.y),
                           unsigned(i / grid.x / grid.y)};
    std::memset(lds.data(), kPoison, lds.size() + kLdsGuardBytes);
    std::ranges::fill(launch.static_lds, kPoison);
    Block(launch, lds).Run(reversed = !reversed);
    Require(std::string_view(lds.data() + lds.size(), kLdsGuardBytes) == poison,
            "a kernel writes past its dynamic LDS");
  }
}

}  // namespace model

char* ModelDynamicLds() {
  static char* const lds =
      static_cast<char*>(std::aligned_alloc(model::kLdsSpace, model::kLdsSpace));
  return lds;
}

void ModelExecute(model::Instruction instruction, void* arguments) {
  model::current->instruction = instruction;
  model::current->arguments = arguments;
  Suspend(model::State::kAtInstruction);
}

void ModelBarrier() { Suspend(model::State::kAtBarrier); }
void ModelSleep() { Suspend(model::State::kAsleep); }
