// Q8_0 weights times tokens, shared among threads, with what follows the product done on the way out.
#pragma once

#include "panels.h"
#include "work.h"

#include <utility>

namespace lanes {

constexpr int64_t ROWS_A_TASK = 32, PREFETCH_BYTES = 6144;

struct Product {
    const ggml_tensor * weights;
    const ggml_tensor * tokens;
    const ggml_tensor * gate = nullptr;  // other weights, for SwiGLU
    const float * bias = nullptr;
    bool has_gelu = false;
    const float * residual = nullptr;
    float * out = nullptr;
};

// x times the logistic curve, given minus its argument in base 2.
LANES_INLINE floats gated(floats x, floats power) {
    return div(x, add(spread(1.0f), exp2(min(spread(100.0f), power))));
}

LANES_INLINE floats silu(floats x) { return gated(x, mul(x, spread(-LOG2_E))); }

LANES_INLINE floats gelu(floats x) {
    constexpr float rate = -2 * 0.7978845608f * LOG2_E;  // the tanh form
    return gated(x, mul(x, madd(mul(x, x), spread(0.044715f * rate), spread(rate))));
}

inline bool is_product(const ggml_tensor * node) {
    const ggml_tensor *weights = node->src[0], *tokens = node->src[1];
    return node->op == GGML_OP_MUL_MAT && weights->type == GGML_TYPE_Q8_0 && !weights->extra &&
           ggml_is_matrix(weights) && ggml_is_contiguous(weights) && weights->ne[1] % LANES == 0 &&
           tokens->type == GGML_TYPE_F32 && ggml_is_contiguous(tokens) && ggml_is_contiguous(node) &&
           ggml_get_op_params_i32(node, 1) == GGML_HINT_NONE;
}

// With many tokens, a panel stays in the cache while all the weights pass it. With few, memory sets the
// pace, so weights are read once, and meet every panel then.
inline bool has_many_tokens(const ggml_tensor * tokens) { return ggml_nrows(tokens) > 512; }

// For each thread. They pack for themselves, which is quicker than reading another core's cache.
inline size_t product_bytes(const ggml_tensor * tokens) {
    return Panels(has_many_tokens(tokens) ? SHAPES[0].tokens : ggml_nrows(tokens), tokens->ne[0] / QK8_0).bytes;
}

inline void pack_panel(const ggml_tensor * tokens, Panels::Place panel, char * blocks) {
    for (int64_t column = 0; column < tokens->ne[0]; column += QK8_0, blocks += panel.shape->block_bytes) {
        panel.shape->fill((const float *) tokens->data + panel.token * tokens->ne[0] + column, tokens->ne[0],
                          ggml_nrows(tokens) - panel.token, blocks);
    }
}

inline void multiply_rows(const Product & p, int64_t row, Panels::Place panel, const char * blocks, Prefetch fetch) {
    const int64_t height = p.weights->ne[1], count = std::min(panel.shape->tokens, ggml_nrows(p.tokens) - panel.token);
    for (const int64_t end = std::min(row + ROWS_A_TASK, height); row < end; row += LANES) {
        floats values[SHAPES[0].tokens], gates[SHAPES[0].tokens];
        for (int64_t t = 0, place = panel.token * height + row; t < count; ++t, place += height) {
            prefetch_to_write(p.out + place);  // another core may hold these lines
            _mm_prefetch((const char *) ((p.residual ? p.residual : p.out) + place), _MM_HINT_T0);
        }
        panel.shape->rows_by_token(p.weights, row, blocks, fetch, values);
        if (p.gate) {
            panel.shape->rows_by_token(p.gate, row, blocks, fetch, gates);
        }
        for (int64_t t = 0, place = panel.token * height + row; t < count; ++t, place += height) {
            floats x = p.gate ? mul(values[t], silu(gates[t])) : values[t];
            x = p.bias ? add(x, load(p.bias + row)) : x;
            x = p.has_gelu ? gelu(x) : x;
            store(p.out + place, p.residual ? add(x, load(p.residual + place)) : x);
        }
        fetch.from += LANES * (p.weights->ne[0] / QK8_0) * fetch.step;
    }
}

inline void compute(const ggml_compute_params * params, const Product & p) {
    const int64_t row_groups = parts(p.weights->ne[1], ROWS_A_TASK), row_bytes = p.weights->nb[1];
    const Panels panels(ggml_nrows(p.tokens), p.tokens->ne[0] / QK8_0);
    Work work(params, row_groups * panels.count);
    char * blocks = work.scratch() + params->ith * product_bytes(p.tokens);
    const auto just_ahead = [&](int64_t row) {
        return Prefetch{ (row + 4) * row_bytes + PREFETCH_BYTES, sizeof(block_q8_0) };
    };

    if (has_many_tokens(p.tokens)) {
        ggml_barrier(params->threadpool);
        int64_t packed = -1;
        work.each([&](int64_t task) {
            const int64_t index = task / row_groups, row = task % row_groups * ROWS_A_TASK;
            if (std::exchange(packed, index) != index) {
                pack_panel(p.tokens, panels[index], blocks);
            }
            multiply_rows(p, row, panels[index], blocks, just_ahead(row));
        });
        return;
    }

    for (int64_t index = 0; index < panels.count; ++index) {
        pack_panel(p.tokens, panels[index], blocks + panels[index].offset);
    }
    ggml_barrier(params->threadpool);  // from here on, `out` may overwrite the tokens
    work.each([&](int64_t task) {
        const int64_t index = task % panels.count, row = task / panels.count * ROWS_A_TASK;
        const Prefetch share_of_next = { (row + ROWS_A_TASK) * row_bytes +
                                             ROWS_A_TASK * row_bytes * index / panels.count,
                                         parts(sizeof(block_q8_0), panels.count) };
        multiply_rows(p, row, panels[index], blocks + panels[index].offset,
                      panels.count > 1 ? share_of_next : just_ahead(row));
    });
}

}  // namespace lanes
