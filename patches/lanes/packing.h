// Tokens rounded to bytes, 32 values at a time, and laid side by side in a vector's lanes.
#pragma once

#include "vectors.h"

#include <algorithm>

namespace lanes {

// 32 values of each token in a vector, as bytes. A token has WIDTH lanes.
template <int WIDTH> struct Block {
    ints quads[8 / WIDTH];
    ints start;
    floats scale;

    void finish() {
        ints surplus = spread(0);
        for (ints quad : quads) {
            surplus = add_quads(surplus, offset(spread(0)), quad);
        }
        start = VEC(sub_epi32)(spread(0), surplus);
    }
};

// What must fit in a byte, of two neighbouring values. Fitting their sum too costs under half a bit,
// and makes products a fifth quicker than moving the signs from one side to the other does.
LANES_INLINE floats extent(floats a, floats b) {
    const floats larger = max(abs(a), abs(b));
    return HAS_VNNI ? larger : max(larger, abs(add(a, b)));
}

// Each token's 32 values at `column` are rounded to 8 bits.
template <int WIDTH> void pack(const float * column, int64_t stride, int64_t count, Block<WIDTH> & block) {
    memset(&block, 0, sizeof(block));
    for (int token = 0; token < std::min<int64_t>(count, LANES / WIDTH); ++token, column += stride) {
        floats top = spread(TINY);
        LANES_UNROLL
        for (int i = 0; i < QK8_0; i += LANES) {
            const floats x = load(column + i);
            top = max(top, extent(x, VEC(shuffle_ps)(x, x, 0xb1)));
        }
        const float scale = largest(top) / 127;
        ints whole[QK8_0 / LANES];
        LANES_UNROLL
        for (int i = 0; i < QK8_0 / LANES; ++i) {
            whole[i] = rounded(mul(load(column + i * LANES), spread(1 / scale)));
        }
        int32_t values[QK8_0];
        int8_t bytes[QK8_0];
        float scales[WIDTH];
        memcpy(values, whole, sizeof(values));
        std::copy_n(values, QK8_0, bytes);
        std::fill_n(scales, WIDTH, scale);
        LANES_UNROLL
        for (int i = 0; i < 8 / WIDTH; ++i) {
            memcpy((char *) &block.quads[i] + 4 * WIDTH * token, bytes + 4 * WIDTH * i, 4 * WIDTH);
        }
        memcpy((float *) &block.scale + WIDTH * token, scales, sizeof(scales));
    }
    block.finish();
}

// The same for all lanes at once.
inline void pack(const float * column, int64_t stride, int64_t count, Block<1> & block) {
    floats values[QK8_0], top = spread(TINY);
    LANES_UNROLL
    for (int i = 0; i < QK8_0; i += LANES) {
        LANES_UNROLL
        for (int token = 0; token < LANES; ++token) {
            values[i + token] = token < count ? load(column + token * stride + i) : spread(0.0f);
        }
        transpose(values + i);
    }
    LANES_UNROLL
    for (int i = 0; i < QK8_0; i += 2) {
        top = max(top, extent(values[i], values[i + 1]));
    }
    const floats factor = div(spread(127.0f), top);
    const ints by_token = spread(_mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15));
    LANES_UNROLL
    for (int i = 0; i < 8; ++i) {
        const auto two = [&](int first) {
            return VEC(packs_epi32)(rounded(mul(values[first], factor)), rounded(mul(values[first + 1], factor)));
        };
        block.quads[i] = VEC(shuffle_epi8)(VEC(packs_epi16)(two(4 * i), two(4 * i + 2)), by_token);
    }
    block.scale = mul(top, spread(1.0f / 127));
    block.finish();
}

}  // namespace lanes
