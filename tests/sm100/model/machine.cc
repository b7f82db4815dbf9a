#include "tests/sm100/model/machine.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <random>

namespace model {

constexpr int kMaxCluster = 4;

// A kernel that declares its shared memory itself finds it under this name.
alignas(1024) char shared_memory[kMaxCluster][228 << 10] asm("model_shared_memory");

namespace {

constexpr int kMaxThreads = 1024, kStackBytes = 32 << 10;

std::mt19937 generator;
char stacks[kMaxCluster * kMaxThreads][kStackBytes];

struct Cluster {
  int first_block;
  std::function<void()> kernel;
  std::deque<Block> blocks;
  std::deque<Thread> threads;
  Meeting all;
  ucontext_t scheduler;
  Thread* current = nullptr;
  std::string error;
}* cluster;

void ThreadMain() {
  cluster->kernel();
  Thread& self = Self();
  Block& block = *self.block;
  Require(self.stores.empty(), "a thread ended with stores in flight");
  if (--block.running == 0) {
    Require(block.tensor_work.empty() && block.copies.empty(), "a block ended with work in flight");
    Require(block.unawaited.empty(), "a block could have ended before a pair's arrival");
    Require(block.tmem.empty(), "a block ended without freeing its tensor memory");
  }
  self.done = true;
}

// Something that can make progress. Its step returns whether it did, and is tried with `odds`.
struct Agent {
  std::function<bool()> step;
  uint32_t odds = 1 << generator() % 7;
};

bool StepWarp(int first) {
  bool moved = false;
  for (int lane = 0; lane < 32; ++lane) {
    Thread& thread = cluster->threads[first + lane];
    if (thread.done || (thread.is_ready && !thread.is_ready())) continue;
    threadIdx = {unsigned(thread.index), 0, 0};
    blockIdx = {unsigned(cluster->first_block + thread.block->rank), 0, 0};
    cluster->current = &thread;
    swapcontext(&cluster->scheduler, &thread.context);
    cluster->current = nullptr;
    if (!cluster->error.empty()) throw Misuse(cluster->error);
    moved = true;
  }
  return moved;
}

template <class Queue>
bool Complete(Queue& queue, bool in_order) {
  if (queue.empty()) return false;
  const auto next = queue.begin() + (in_order ? 0 : generator() % queue.size());
  const std::function<void()> work = std::move(*next);
  queue.erase(next);
  work();
  return true;
}

void Schedule() {
  std::vector<Agent> agents;
  for (size_t first = 0; first < cluster->threads.size(); first += 32) {
    agents.push_back({[first] { return StepWarp(first); }});
  }
  for (Block& block : cluster->blocks) {
    agents.push_back({[&block] { return Complete(block.tensor_work, true); }});
    agents.push_back({[&block] { return Complete(block.copies, false); }});
  }
  // Slow agents move mostly when no other can, so the others run as far ahead as they are let.
  const auto step = [](Agent& agent) { return agent.step(); };
  for (bool moved = true; moved;) {
    std::ranges::shuffle(agents, generator);
    moved = std::ranges::count_if(agents, [](Agent& agent) {
      return generator() % (agent.odds * agent.odds) == 0 && agent.step();
    });
    if (!moved) moved = std::ranges::any_of(agents, step);
  }
  for (const Thread& thread : cluster->threads) {
    if (thread.done) continue;
    throw Misuse("hang: thread " + std::to_string(thread.index) + " awaits " + thread.awaits);
  }
}

void Synchronise(Meeting& meeting, int threads, const char* reason) {
  Require(!Self().owes_fence_before, "a barrier after tensor memory lacks the fence before it");
  meeting.Meet(threads, reason);
  Self().owes_fence_after = true;
}

}  // namespace

void Run(int blocks, int threads, int cluster_size, int shared_bytes,
         std::function<void()> kernel) {
  if (blocks <= 0 || blocks % cluster_size || cluster_size > kMaxCluster || threads % 32 ||
      threads > kMaxThreads || shared_bytes > kSharedLimit) {
    throw Misuse("the launch is not valid");
  }
  gridDim = blocks, clusterDim = cluster_size, blockDim = threads;
  for (int first = 0; first < blocks; first += cluster_size) {
    Cluster state{first, kernel};
    cluster = &state;
    for (int rank = 0; rank < cluster_size; ++rank) {
      Block& block = state.blocks.emplace_back(rank, shared_memory[rank], shared_bytes);
      memset(block.shared, 0xff, shared_bytes);
      block.warps.resize(threads / 32);
      block.running = threads;
      for (int index = 0; index < threads; ++index) {
        ucontext_t& context = state.threads.emplace_back(&block, index).context;
        getcontext(&context);
        context.uc_stack = {stacks[rank * threads + index], 0, kStackBytes};
        context.uc_link = &state.scheduler;
        makecontext(&context, ThreadMain, 0);
      }
    }
    Schedule();
  }
}

void Require(bool holds, const char* rule) {
  if (holds) return;
  if (!cluster->current) throw Misuse(rule);
  // An exception would run the kernel's destructors, which wait for other threads.
  cluster->error = rule;
  setcontext(&cluster->scheduler);
}

bool Toss() { return generator() % 2; }
Thread& Self() { return *cluster->current; }
int ClusterSize() { return cluster->blocks.size(); }

Block& BlockOfRank(int rank) {
  Require(rank < ClusterSize(), "the cluster has no such block");
  return cluster->blocks[rank];
}

char* Block::At(uint32_t address, int bytes) const {
  Require(uint64_t{address} + bytes <= uint64_t(shared_bytes),
          "an address is outside shared memory");
  Require(running > 0, "a block was reached after it had ended");
  return shared + address;
}

void WaitUntil(const char* what, std::function<bool()> is_ready) {
  if (is_ready()) return;
  Thread& self = Self();
  self.awaits = what, self.is_ready = std::move(is_ready);
  swapcontext(&self.context, &cluster->scheduler);
}

void Meeting::Meet(int threads, const char* reason, uint64_t operands,
                   const std::function<void()>& action) {
  if (present_ == 0) reason_ = reason, operands_ = operands;
  Require(reason_ == reason && operands_ == operands, "threads differ in a collective instruction");
  const int round = round_;
  if (++present_ == threads) {
    present_ = 0;
    if (action) action();
    ++round_;
  }
  WaitUntil(reason, [this, round] { return round_ != round; });
}

void SyncWarp(const char* reason, uint64_t operands, const std::function<void()>& action) {
  Self().block->warps[Self().index / 32].Meet(32, reason, operands, action);
}

void Exchange(const void* own, void* all, size_t bytes) {
  Self().offered = own, Self().gathered = all;
  const int first = Self().block->rank * blockDim.x + Self().index / 32 * 32;
  SyncWarp("an exchange in its warp", bytes, [&] {
    for (int lane = 0; lane < 32; ++lane) {
      memcpy(static_cast<char*>(all) + lane * bytes, cluster->threads[first + lane].offered, bytes);
    }
    for (int lane = 0; lane < 32; ++lane) {
      memmove(cluster->threads[first + lane].gathered, all, 32 * bytes);
    }
  });
}

void SyncBlock() { Synchronise(Self().block->all, blockDim.x, "the rest of its block"); }

void SyncCluster() {
  Synchronise(cluster->all, cluster->threads.size(), "the rest of its cluster");
  Self().block->tmem.NoteClusterBarrier();
}

void Barrier::arrive() {
  Require(!Self().owes_fence_before, "a barrier after tensor memory lacks the fence before it");
  orders_tmem_ |= Self().used_tmem;
  Update(1, 0);
}

void Barrier::arrive(uint32_t rank) {
  BarrierAt(BlockOfRank(rank), reinterpret_cast<char*>(this) - Self().block->shared).arrive();
}

void Barrier::arrive_and_expect_tx(int bytes) { Update(1, bytes); }

void Barrier::wait(uint32_t parity) const {
  Require(count_ > 0, "a barrier was used before its init");
  WaitUntil("a barrier's phase", [this, parity] { return phase_ != parity; });
  Self().block->unawaited.erase(this);
  Self().owes_fence_after |= orders_tmem_;
}

void Barrier::Update(int arrivals, int bytes) {
  Require(count_ > 0, "a barrier was used before its init");
  Require(arrivals <= pending_, "a barrier had too many arrivals");
  pending_ -= arrivals, bytes_ += bytes;
  if (pending_ == 0 && bytes_ == 0) pending_ = count_, phase_ ^= 1;
}

}  // namespace model
