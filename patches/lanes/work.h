// How threads share an operation's tasks and its scratch memory.
#pragma once

#include "ggml-cpu-impl.h"

#include <atomic>
#include <cstdint>

namespace lanes {

// Each thread takes a run of neighbouring tasks, and then helps the others, since cores differ in speed.
class Work {
  public:
    static size_t bytes(int threads) { return (threads + 1) * sizeof(Counter); }

    // A barrier must follow before any task is taken.
    Work(const ggml_compute_params * params, int64_t tasks)
        : counters((Counter *) GGML_PAD((uintptr_t) params->wdata, sizeof(Counter))), tasks(tasks), thread(params->ith),
          threads(params->nth) {
        counters[thread].next.store(start(thread), std::memory_order_relaxed);
    }

    char * scratch() const { return (char *) (counters + threads); }

    template <typename Do> void each(Do run) {
        for (int turn = 0; turn < threads; ++turn) {
            const int owner = (thread + turn) % threads;
            for (int64_t task;
                 (task = counters[owner].next.fetch_add(1, std::memory_order_relaxed)) < start(owner + 1);) {
                run(task);
            }
        }
    }

  private:
    struct alignas(128) Counter {
        std::atomic<int64_t> next;
    };

    int64_t start(int owner) const { return tasks * owner / threads; }

    Counter * counters;
    int64_t tasks;
    int thread, threads;
};

inline int64_t parts(int64_t whole, int64_t part) { return (whole + part - 1) / part; }

}  // namespace lanes
