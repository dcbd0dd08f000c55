// Finds the nodes of a graph that a kernel can take.

#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC diagnostic ignored "-Wuninitialized"  // GCC 12 warns of its own AVX-512 header
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif

#define GGML_COMMON_DECL_CPP
#include "ggml-common.h"

#include "lanes.h"
#include "vectors.h"

#if defined(GGML_LANES)

#include "full-attention.h"
#include "masked-attention.h"
#include "norm.h"
#include "product.h"

namespace lanes {

// A later node may have been given the memory of what an earlier one reads.
static bool overlap(const ggml_tensor * a, const ggml_tensor * b) {
    const uintptr_t first = (uintptr_t) a->data, second = (uintptr_t) b->data;
    return first < second + ggml_nbytes(b) && second < first + ggml_nbytes(a);
}

// Nodes in a row, each of which is the only reader of the one before, so that only the last need be written.
class Chain {
  public:
    Chain(const ggml_cgraph * graph, int first) : graph(graph), first(first), last(first) {}

    // Each of these takes the next node if it is of that kind. The first two return its other operand.
    const float * with_row(ggml_op op) {
        const ggml_tensor * row = operand(op);
        return taken(row && ggml_is_vector(row) && row->ne[0] == end()->ne[0] ? row : nullptr);
    }

    const float * with_sum() {
        const ggml_tensor * other = operand(GGML_OP_ADD);
        return taken(other && ggml_are_same_shape(other, end()) ? other : nullptr);
    }

    bool with_gelu() {
        const ggml_tensor * node = next(GGML_OP_UNARY);
        return taken(node && ggml_get_unary_op(node) == GGML_UNARY_OP_GELU ? node : nullptr);
    }

    float * out() const { return (float *) end()->data; }

    bool overwrites(const ggml_tensor * t) const { return overlap(end(), t); }

    int length() const { return last - first + 1; }

  private:
    const ggml_tensor * end() const { return graph->nodes[last]; }

    const ggml_tensor * next(ggml_op op) const {
        const ggml_op ops[] = { end()->op, op };
        return ggml_can_fuse(graph, last, ops, 2) && is_plain(graph->nodes[last + 1]) ? graph->nodes[last + 1]
                                                                                      : nullptr;
    }

    const ggml_tensor * operand(ggml_op op) const {
        const ggml_tensor *node = next(op), *other = node ? node->src[node->src[0] == end()] : nullptr;
        return other && is_plain(other) ? other : nullptr;
    }

    const float * taken(const ggml_tensor * tensor) {
        return tensor ? (++last, (const float *) tensor->data) : nullptr;
    }

    static bool is_plain(const ggml_tensor * t) { return t->type == GGML_TYPE_F32 && ggml_is_contiguous(t); }

    const ggml_cgraph * graph;
    int first, last;
};

// Softmax attention over F16 cells, with no sinks, ALiBi or cap on its scores.
static bool is_attention(const ggml_tensor * node) {
    return node->op == GGML_OP_FLASH_ATTN_EXT && node->src[0]->type == GGML_TYPE_F32 &&
           node->src[1]->type == GGML_TYPE_F16 && node->src[2]->type == GGML_TYPE_F16 && !node->src[4] &&
           ggml_get_op_params_f32(node, 0) > 0 && ggml_get_op_params_f32(node, 1) == 0 &&
           ggml_get_op_params_f32(node, 2) == 0;
}

// Two products of the same few tokens, and the gate between them.
static bool is_swiglu(const ggml_cgraph * graph, int index) {
    const ggml_op ops[] = { GGML_OP_MUL_MAT, GGML_OP_MUL_MAT, GGML_OP_GLU };
    if (index + 2 >= graph->n_nodes || graph->nodes[index + 2]->op != GGML_OP_GLU) {
        return false;
    }
    const ggml_tensor *gate = graph->nodes[index], *up = graph->nodes[index + 1], *glu = graph->nodes[index + 2];
    const int last = index + 2;
    return glu->src[0] == gate && glu->src[1] == up && ggml_get_glu_op(glu) == GGML_GLU_OP_SWIGLU && is_product(up) &&
           up->src[1] == gate->src[1] && !has_many_tokens(up->src[1]) && !overlap(glu, gate->src[0]) &&
           !overlap(glu, up->src[0]) && ggml_can_fuse_subgraph(graph, index, 3, ops, &last, 1);
}

static int swiglu(const ggml_compute_params * params, const ggml_tensor * glu) {
    const ggml_tensor *gate = glu->src[0], *up = glu->src[1];
    compute(params, { up->src[0], up->src[1], gate->src[0], nullptr, false, nullptr, (float *) glu->data });
    return 3;
}

static int product(const ggml_compute_params * params, const ggml_tensor * node, Chain chain) {
    Product p{ node->src[0],      node->src[1],     nullptr,    chain.with_row(GGML_OP_ADD),
               chain.with_gelu(), chain.with_sum(), chain.out() };
    if (chain.overwrites(p.tokens) || chain.overwrites(p.weights)) {
        compute(params, { p.weights, p.tokens, nullptr, nullptr, false, nullptr, (float *) node->data });
        return 1;
    }
    compute(params, p);
    return chain.length();
}

static int try_norm(const ggml_compute_params * params, const ggml_tensor * node, Chain chain) {
    const ggml_tensor * input = node->src[0];
    const float *gain = chain.with_row(GGML_OP_MUL), *bias = chain.with_row(GGML_OP_ADD);
    const bool is_astray = chain.overwrites(input) && chain.out() != input->data;  // in place is safe
    if (!gain || is_astray || input->type != GGML_TYPE_F32 || !ggml_is_contiguous(input) || node->ne[0] % LANES) {
        return 0;
    }
    normalize(params, node, gain, bias, chain.out());
    return chain.length();
}

}  // namespace lanes

size_t ggml_lanes_work_size(const ggml_tensor * node, int threads) {
    using namespace lanes;
    if (is_product(node)) {
        return Work::bytes(threads) + threads * product_bytes(node->src[1]);
    }
    if (is_attention(node) && FullAttention::suits(node)) {
        return Work::bytes(threads) + FullAttention(node).bytes();
    }
    return is_attention(node) && MaskedAttention::suits(node)
               ? Work::bytes(threads) + MaskedAttention(node).bytes(threads)
               : 0;
}

int ggml_lanes_compute(const ggml_compute_params * params, const ggml_cgraph * graph, int index) {
    using namespace lanes;
    const ggml_tensor * node = graph->nodes[index];
    Chain chain(graph, index);
    if (params->use_ref || ggml_is_empty(node)) {
        return 0;
    }
    if (is_product(node)) {
        return is_swiglu(graph, index) ? swiglu(params, graph->nodes[index + 2]) : product(params, node, chain);
    }
    if (is_attention(node) && FullAttention::suits(node)) {
        FullAttention(node).compute(params);
        return 1;
    }
    if (is_attention(node) && MaskedAttention::suits(node)) {
        MaskedAttention(node).compute(params);
        return 1;
    }
    return node->op == GGML_OP_NORM || node->op == GGML_OP_RMS_NORM ? try_norm(params, node, chain) : 0;
}

#else

size_t ggml_lanes_work_size(const ggml_tensor *, int) { return 0; }

int ggml_lanes_compute(const ggml_compute_params *, const ggml_cgraph *, int) { return 0; }

#endif
