// Faster kernels for x86. Whatever they decline goes to ggml's own.
#pragma once

#include "ggml-cpu-impl.h"

#ifdef __cplusplus
extern "C" {
#endif

// The scratch memory that the node needs here.
size_t ggml_lanes_work_size(const struct ggml_tensor * node, int threads);

// Computes the graph's node at `index`, perhaps with some that follow. Returns how many, which may be none.
int ggml_lanes_compute(const struct ggml_compute_params * params, const struct ggml_cgraph * graph, int index);

#ifdef __cplusplus
}
#endif
