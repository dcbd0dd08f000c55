// Attention with no mask, as in a vision encoder, in 16-bit integers: twice the products a cycle of floats.
//
// Queries lie side by side in the lanes, so the softmax needs no sum or maximum across them. Each query and
// key, and each column of a run of values, has a scale of its own, as large as no sum can overflow at.
#pragma once

#include "vectors.h"
#include "work.h"

#include <algorithm>
#include <cmath>

namespace lanes {

class FullAttention {
  public:
    static bool suits(const ggml_tensor * node) {
        const ggml_tensor *q = node->src[0], *k = node->src[1], *v = node->src[2];
        return !node->src[3] && !node->src[5] && q->ne[1] >= QUERIES && k->ne[0] == v->ne[0] && k->ne[0] % 8 == 0 &&
               k->ne[0] >= LANES && k->ne[0] <= WIDEST && k->ne[2] == q->ne[2] && v->ne[2] == q->ne[2] &&
               k->ne[3] == q->ne[3];
    }

    explicit FullAttention(const ggml_tensor * node)
        : out(node), q(node->src[0]), k(node->src[1]), v(node->src[2]), width(k->ne[0]), runs(parts(k->ne[1], RUN)),
          heads(q->ne[2] * q->ne[3]) {}

    size_t bytes() const { return heads * runs * run_bytes(); }

    void compute(const ggml_compute_params * params) const {
        const int64_t panels = parts(q->ne[1], QUERIES);
        Work work(params, heads * panels);
        for (int64_t i = heads * runs * params->ith / params->nth; i < heads * runs * (params->ith + 1) / params->nth;
             ++i) {
            pack(i % heads, i / heads * RUN, run_at(work.scratch(), i % heads * runs + i / heads));
        }
        ggml_barrier(params->threadpool);
        work.each([&](int64_t task) { attend(task % heads, task / heads * QUERIES, work.scratch()); });
    }

  private:
    static constexpr int VECTORS = LANES / 4, QUERIES = VECTORS * LANES, ROWS = 4;
    static constexpr int RUN = 128, WIDEST = 128;  // cells, and values in a head
    static constexpr float LONGEST = 32000, TOP_WEIGHT = 0x1p13f, VALUES_SUM = 250000;
    using Row = floats[VECTORS];

    // Some cells of one head, with each int32 holding two numbers.
    struct Run {
        int32_t * keys;    // [cell][width / 2]
        int32_t * values;  // [width][RUN / 2]
        float * key_scales;
        float * value_scales;
    };

    size_t run_bytes() const { return 4 * (RUN * width + RUN + WIDEST); }

    Run run_at(char * scratch, int64_t index) const {
        int32_t * keys = (int32_t *) (scratch + index * run_bytes());
        return { keys, keys + RUN * width / 2, (float *) keys + RUN * width, (float *) keys + RUN * width + RUN };
    }

    const char * row(const ggml_tensor * t, int64_t head, int64_t index) const {
        return (const char *) t->data + index * t->nb[1] + head % q->ne[2] * t->nb[2] + head / q->ne[2] * t->nb[3];
    }

    static LANES_INLINE ints pair(floats low, floats high) {
        return VEC(shuffle_epi8)(VEC(packs_epi32)(rounded(low), rounded(high)),
                                 spread(_mm_setr_epi8(0, 1, 8, 9, 2, 3, 10, 11, 4, 5, 12, 13, 6, 7, 14, 15)));
    }

    // Zeros fill the last vector, and stand for cells past the end.
    void unpack(const ggml_tensor * t, int64_t head, int64_t cell, float * to) const {
        std::fill_n(to, GGML_PAD(width, LANES), 0.0f);
        for (int d = 0; d < width && cell < t->ne[1]; d += 8) {
            _mm256_storeu_ps(to + d, _mm256_cvtph_ps(read<__m128i>(row(t, head, cell) + 2 * d)));
        }
    }

    void pack(int64_t head, int64_t first, const Run & run) const {
        alignas(64) float cells[RUN][WIDEST];
        for (int c = 0; c < RUN; ++c) {
            unpack(k, head, first + c, cells[c]);
            floats squares = spread(TINY);
            for (int d = 0; d < width; d += LANES) {
                squares = madd(load(cells[c] + d), load(cells[c] + d), squares);
            }
            run.key_scales[c] = sqrtf(total(squares)) / LONGEST;
            for (int d = 0; d < width; d += 8) {
                const __m256i whole = _mm256_cvtps_epi32(
                    _mm256_mul_ps(_mm256_load_ps(cells[c] + d), _mm256_set1_ps(1 / run.key_scales[c])));
                _mm_storeu_si128((__m128i *) (run.keys + (c * width + d) / 2),
                                 _mm_packs_epi32(_mm256_castsi256_si128(whole), _mm256_extracti128_si256(whole, 1)));
            }
            unpack(v, head, first + c, cells[c]);
        }
        for (int d = 0; d < width; d += LANES) {
            floats top = spread(TINY), sum = top;
            for (const float * cell : cells) {
                top = max(top, abs(load(cell + d)));
                sum = add(sum, abs(load(cell + d)));
            }
            const floats scale = max(div(top, spread(LONGEST)), div(sum, spread(VALUES_SUM))),
                         factor = div(spread(1.0f), scale);
            store(run.value_scales + d, scale);
            for (int c = 0; c < RUN; c += 2 * LANES) {
                floats pairs[LANES];
                LANES_UNROLL
                for (int i = 0; i < LANES; ++i) {
                    pairs[i] = as_floats(
                        pair(mul(load(cells[c + 2 * i] + d), factor), mul(load(cells[c + 2 * i + 1] + d), factor)));
                }
                transpose(pairs);
                for (int i = 0; i < std::min<int64_t>(LANES, width - d); ++i) {
                    store((float *) run.values + ((d + i) * RUN + c) / 2, pairs[i]);
                }
            }
        }
    }

    // ROWS rows of `length` pairs, times the panel. Inlined, its sums would not stay in registers.
    static LANES_NOINLINE void multiply(const int32_t * rows, const float * scales, int length,
                                        const ints (*panel)[VECTORS], Row * out) {
        ints sums[ROWS][VECTORS] = {};
        for (int i = 0; i < length; ++i) {
            ints columns[VECTORS];
            LANES_UNROLL
            for (int j = 0; j < VECTORS; ++j) {
                columns[j] = pinned(panel[i][j]);
            }
            LANES_UNROLL
            for (int r = 0; r < ROWS; ++r) {
                LANES_UNROLL
                for (int j = 0; j < VECTORS; ++j) {
                    sums[r][j] = add_pairs(sums[r][j], spread(rows[r * length + i]), columns[j]);
                }
            }
        }
        LANES_UNROLL
        for (int r = 0; r < ROWS; ++r) {
            LANES_UNROLL
            for (int j = 0; j < VECTORS; ++j) {
                out[r][j] = mul(to_floats(sums[r][j]), spread(scales[r]));
            }
        }
    }

    void pack_queries(int64_t head, int64_t first, ints (*queries)[VECTORS], Row scales) const {
        for (int j = 0; j < VECTORS; ++j) {
            floats values[WIDEST], squares = spread(TINY);
            for (int d = 0; d < width; d += LANES) {
                const int start = std::min<int>(d, width - LANES);
                LANES_UNROLL
                for (int i = 0; i < LANES; ++i) {
                    values[start + i] =
                        load((const float *) row(q, head, std::min(first + j * LANES + i, q->ne[1] - 1)) + start);
                }
                transpose(values + start);
            }
            for (int d = 0; d < width; ++d) {
                squares = madd(values[d], values[d], squares);
            }
            const floats factor = div(spread(LONGEST), VEC(sqrt_ps)(squares));
            for (int d = 0; d < width; d += 2) {
                queries[d / 2][j] = pair(mul(values[d], factor), mul(values[d + 1], factor));
            }
            scales[j] = div(spread(ggml_get_op_params_f32(out, 0) * LOG2_E), factor);  // scores in base 2
        }
    }

    void attend(int64_t head, int64_t first, char * scratch) const {
        ints queries[WIDEST / 2][VECTORS], weights[RUN / 2][VECTORS];
        Row scales, scores[RUN], outputs[WIDEST], peak, sums = {};
        pack_queries(head, first, queries, scales);
        memset(outputs, 0, width * sizeof(Row));
        std::fill_n(peak, VECTORS, spread(-1e30f));

        for (int64_t index = 0; index < runs; ++index) {
            const Run run = run_at(scratch, head * runs + index);
            const int cells = std::min<int64_t>(RUN, k->ne[1] - index * RUN);
            for (int c = 0; c < cells; c += ROWS) {
                multiply(run.keys + c * width / 2, run.key_scales + c, width / 2, queries, scores + c);
            }
            std::fill((floats *) (scores + cells), (floats *) (scores + RUN), spread(-INFINITY));

            // A run's weights are relative to its own largest, so that they keep their 13 bits.
            Row fade, share;
            for (int j = 0; j < VECTORS; ++j) {
                floats tops[4] = { scores[0][j], scores[1][j], scores[2][j], scores[3][j] };
                for (int c = 4; c < RUN; c += 4) {
                    LANES_UNROLL
                    for (int i = 0; i < 4; ++i) {
                        tops[i] = max(tops[i], scores[c + i][j]);
                    }
                }
                const floats best = max(max(tops[0], tops[1]), max(tops[2], tops[3])), top = mul(best, scales[j]);
                ints sum = spread(0);
                const auto weight = [&](int c) {
                    return exp2(madd(sub(scores[c][j], best), scales[j], spread(log2f(TOP_WEIGHT))));
                };
                for (int c = 0; c < RUN; c += 2) {
                    weights[c / 2][j] = pair(weight(c), weight(c + 1));
                    sum = add_pairs(sum, weights[c / 2][j], VEC(set1_epi16)(1));
                }
                const floats higher = max(peak[j], top);
                fade[j] = exp2(sub(peak[j], higher));
                share[j] = exp2(sub(top, higher));
                sums[j] = madd(sums[j], fade[j], mul(to_floats(sum), share[j]));
                peak[j] = higher;
            }
            for (int d = 0; d < width; d += ROWS) {
                Row added[ROWS];
                multiply(run.values + d * RUN / 2, run.value_scales + d, RUN / 2, weights, added);
                LANES_UNROLL
                for (int i = 0; i < ROWS * VECTORS; ++i) {
                    const int r = i / VECTORS, j = i % VECTORS;
                    outputs[d + r][j] = madd(outputs[d + r][j], fade[j], mul(added[r][j], share[j]));
                }
            }
        }
        write(head, first, outputs, sums);
    }

    void write(int64_t head, int64_t first, const Row * outputs, const Row sums) const {
        char * to = (char *) out->data + head % q->ne[2] * out->nb[1] + head / q->ne[2] * out->nb[3];
        for (int j = 0; j < VECTORS; ++j, first += LANES) {
            const floats factor = div(spread(1.0f), sums[j]);
            for (int d = 0; d < width; d += LANES) {
                const int start = std::min<int>(d, width - LANES);
                floats values[LANES];
                LANES_UNROLL
                for (int i = 0; i < LANES; ++i) {
                    values[i] = mul(outputs[start + i][j], factor);
                }
                transpose(values);
                for (int i = 0; i < std::min<int64_t>(LANES, q->ne[1] - first); ++i) {
                    store((float *) (to + (first + i) * out->nb[2]) + start, values[i]);
                }
            }
        }
    }

    const ggml_tensor *out, *q, *k, *v;
    int64_t width, runs, heads;
};

}  // namespace lanes
