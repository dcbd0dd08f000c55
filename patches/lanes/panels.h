// The inner loop of a product: Q8_0 weights times a panel of packed tokens.
//
// The weights are broadcast from where the file has them, so they are never copied, and a block is scaled
// once for a whole vector of tokens. Where there are too few tokens to fill one, each takes 2, 4 or 8 lanes.
#pragma once

#include "packing.h"

#include <iterator>

namespace lanes {

// Weights that are fetched while others are used: their offset, and how many bytes for each block used.
struct Prefetch {
    int64_t from, step;
};

// The tokens that meet the weights together.
template <int WIDTH, int VECTORS> struct Panel {
    static constexpr int TOKENS_A_VECTOR = LANES / WIDTH, TOKENS = VECTORS * TOKENS_A_VECTOR;
    // Sums fill half of the registers. With a token or two, memory sets the pace, and gives few rows sooner.
    static constexpr int ROWS_AT_ONCE = std::min(LANES / 2, 16 / WIDTH);
    static constexpr int LINES_A_STEP = (ROWS_AT_ONCE * sizeof(block_q8_0) + 63) / 64;
    using Blocks = Block<WIDTH>[VECTORS];

    static void fill(const float * column, int64_t stride, int64_t count, char * blocks) {
        for (int v = 0; v < VECTORS; ++v) {
            pack(column + v * TOKENS_A_VECTOR * stride, stride, count - v * TOKENS_A_VECTOR, (*(Blocks *) blocks)[v]);
        }
    }

    static LANES_INLINE void multiply(const block_q8_0 * rows, int64_t length, const Blocks * blocks,
                                      const char * ahead, int64_t step, floats (*out)[VECTORS]) {
        floats totals[ROWS_AT_ONCE][VECTORS] = {};
        for (int64_t b = 0; b < length; ++b, ahead += step) {
            LANES_UNROLL
            for (int line = 0; line < LINES_A_STEP; ++line) {
                _mm_prefetch(ahead + line * (step / LINES_A_STEP), _MM_HINT_T0);
            }
            ints sums[ROWS_AT_ONCE][VECTORS];
            LANES_UNROLL
            for (int i = 0; i < 8 / WIDTH; ++i) {
                ints values[VECTORS];
                LANES_UNROLL
                for (int v = 0; v < VECTORS; ++v) {
                    values[v] = pinned(blocks[b][v].quads[i]);
                }
                LANES_UNROLL
                for (int r = 0; r < ROWS_AT_ONCE; ++r) {
                    const ints weights = offset(spread_bytes<4 * WIDTH>(rows[r * length + b].qs + i * 4 * WIDTH));
                    LANES_UNROLL
                    for (int v = 0; v < VECTORS; ++v) {
                        sums[r][v] = add_quads(i ? sums[r][v] : blocks[b][v].start, weights, values[v]);
                    }
                }
            }
            LANES_UNROLL
            for (int r = 0; r < ROWS_AT_ONCE; ++r) {
                const floats scale = spread_half(rows[r * length + b].d);
                LANES_UNROLL
                for (int v = 0; v < VECTORS; ++v) {
                    totals[r][v] = madd(to_floats(sums[r][v]), mul(scale, blocks[b][v].scale), totals[r][v]);
                }
            }
        }
        LANES_UNROLL
        for (int r = 0; r < ROWS_AT_ONCE; ++r) {
            LANES_UNROLL
            for (int v = 0; v < VECTORS; ++v) {
                out[r][v] = totals[r][v];
            }
        }
    }

    // LANES rows from `row` on, as one vector for each token.
    static void rows_by_token(const ggml_tensor * weights, int64_t row, const char * blocks, Prefetch fetch,
                              floats * out) {
        const int64_t length = weights->ne[0] / QK8_0;
        const block_q8_0 * rows = (const block_q8_0 *) weights->data + row * length;
        floats totals[LANES][VECTORS];
        for (int r = 0; r < LANES; r += ROWS_AT_ONCE) {
            const char * ahead = (const char *) weights->data + fetch.from + r * length * fetch.step;
            multiply(rows + r * length, length, (const Blocks *) blocks, ahead, ROWS_AT_ONCE * fetch.step, totals + r);
        }
        for (int v = 0; v < VECTORS; ++v) {
            floats by_lane[LANES];
            LANES_UNROLL
            for (int r = 0; r < LANES; ++r) {
                by_lane[r] = totals[r][v];
            }
            transpose(by_lane);
            LANES_UNROLL
            for (int lane = 0; lane < LANES; ++lane) {
                floats & sum = out[v * TOKENS_A_VECTOR + lane / WIDTH];
                sum = lane % WIDTH ? add(sum, by_lane[lane]) : by_lane[lane];
            }
        }
    }
};

struct Shape {
    int64_t tokens, block_bytes;
    decltype(&Panel<1, 1>::fill) fill;
    decltype(&Panel<1, 1>::rows_by_token) rows_by_token;

    template <typename P> static constexpr Shape of() {
        return { P::TOKENS, sizeof(typename P::Blocks), P::fill, P::rows_by_token };
    }
};

constexpr Shape SHAPES[] = { Shape::of<Panel<1, 2>>(), Shape::of<Panel<1, 1>>(), Shape::of<Panel<2, 1>>(),
                             Shape::of<Panel<4, 1>>(), Shape::of<Panel<8, 1>>() };

// Whole panels of the widest shape, and then narrower ones for the tokens that are left.
class Panels {
  public:
    struct Place {
        const Shape * shape;
        int64_t token, offset;
    };

    Panels(int64_t tokens, int64_t length) : whole(tokens / SHAPES[0].tokens), length(length) {
        Place next = nth_whole(whole);
        for (count = whole; next.token < tokens; ++count) {
            while (next.shape + 1 < std::end(SHAPES) && !suits(*next.shape, tokens - next.token)) {
                ++next.shape;
            }
            rest[count - whole] = next;
            next = { next.shape, next.token + next.shape->tokens, next.offset + next.shape->block_bytes * length };
        }
        bytes = next.offset;
    }

    Place operator[](int64_t index) const { return index < whole ? nth_whole(index) : rest[index - whole]; }

    int64_t count, bytes;

  private:
    // Empty lanes cost less than another pass over the weights only where products are cheap.
    static bool suits(const Shape & shape, int64_t tokens) {
        const bool is_cheap = HAS_VNNI && shape.tokens <= LANES;
        return 4 * tokens > (is_cheap ? 2 : 3) * shape.tokens;
    }

    Place nth_whole(int64_t index) const {
        return { SHAPES, index * SHAPES[0].tokens, index * SHAPES[0].block_bytes * length };
    }

    int64_t whole, length;
    Place rest[std::size(SHAPES)];
};

}  // namespace lanes
