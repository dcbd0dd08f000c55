// LayerNorm or RMSNorm with its gain and bias, in one visit to each token.
#pragma once

#include "vectors.h"

#include <cmath>

namespace lanes {

inline void normalize(const ggml_compute_params * params, const ggml_tensor * norm, const float * gain,
                      const float * bias, float * out) {
    const int64_t width = norm->ne[0], tokens = ggml_nrows(norm);
    for (int64_t token = tokens * params->ith / params->nth; token < tokens * (params->ith + 1) / params->nth;
         ++token) {
        const float * x = (const float *) norm->src[0]->data + token * width;
        floats sum = spread(0.0f), squares = sum;
        for (int64_t i = 0; i < width && norm->op == GGML_OP_NORM; i += LANES) {
            sum = add(sum, load(x + i));
        }
        const floats mean = spread(total(sum) / width);
        for (int64_t i = 0; i < width; i += LANES) {
            squares = madd(sub(load(x + i), mean), sub(load(x + i), mean), squares);
        }
        const floats factor = spread(1 / sqrtf(total(squares) / width + ggml_get_op_params_f32(norm, 0)));
        for (int64_t i = 0; i < width; i += LANES) {
            store(out + token * width + i,
                  madd(mul(sub(load(x + i), mean), factor), load(gain + i), bias ? load(bias + i) : spread(0.0f)));
        }
    }
}

}  // namespace lanes
