// Attention of a text model, whose cache holds many sequences and so is mostly masked.
//
// A query's visible cells are listed first. The heads that share keys and values then read them together.
#pragma once

#include "vectors.h"
#include "work.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace lanes {

class MaskedAttention {
  public:
    static bool suits(const ggml_tensor * node) {
        const ggml_tensor *k = node->src[1], *v = node->src[2], *mask = node->src[3];
        return mask && mask->ne[2] == 1 && k->ne[0] == v->ne[0] && k->ne[0] % STRETCH == 0 && k->ne[2] == v->ne[2] &&
               k->ne[3] == v->ne[3];
    }

    explicit MaskedAttention(const ggml_tensor * node)
        : out(node), q(node->src[0]), k(node->src[1]), v(node->src[2]), mask(node->src[3]), rows(node->src[5]),
          room(GGML_PAD(rows ? rows->ne[0] : k->ne[1], 32)) {}

    size_t bytes(int threads) const { return threads * room * (2 + MOST_HEADS) * sizeof(float); }

    void compute(const ggml_compute_params * params) const {
        const int64_t sharing = q->ne[2] / k->ne[2], together = sharing % 3 == 0 ? 3 : 2 - sharing % 2,
                      groups = q->ne[2] / together;
        Work work(params, q->ne[1] * q->ne[3] * groups);
        float * own = (float *) (work.scratch() + bytes(params->ith));
        Visible visible{ (int32_t *) own, own + room };
        ggml_barrier(params->threadpool);

        int64_t listed = -1;
        work.each([&](int64_t task) {
            const int64_t query = task / groups, token = query % q->ne[1], slice = query / q->ne[1],
                          head = task % groups * together;
            if (std::exchange(listed, query) != query) {
                list(token, slice, visible);
            }
            constexpr decltype(&MaskedAttention::attend<1>) kernels[] = { &MaskedAttention::attend<1>,
                                                                          &MaskedAttention::attend<2>,
                                                                          &MaskedAttention::attend<3> };
            (this->*kernels[together - 1])(token, head, slice, visible, own + 2 * room);
        });
    }

  private:
    static constexpr int MOST_HEADS = 3, STRETCH = 4 * LANES;
    static constexpr int16_t HIDDEN = -1024;  // minus infinity, in F16

    struct Visible {
        int32_t * cells;
        float * biases;
        int count = 0;
    };

    void list(int64_t token, int64_t slice, Visible & visible) const {
        const int16_t * values =
            (const int16_t *) ((const char *) mask->data + token * mask->nb[1] + slice % mask->ne[3] * mask->nb[3]);
        const int32_t * places = rows ? (const int32_t *) ((const char *) rows->data + slice * rows->nb[1]) : nullptr;
        const int columns = rows ? rows->ne[0] : k->ne[1];
        int count = 0;
        for (int first = 0; first < columns; first += 16) {
            if (first + 16 <= columns && _mm256_movemask_epi8(_mm256_cmpeq_epi16(read<__m256i>(values + first),
                                                                                 _mm256_set1_epi16(HIDDEN))) == -1) {
                continue;
            }
            for (int column = first; column < std::min(first + 16, columns); ++column) {
                visible.cells[count] = places ? places[column] : column;
                visible.biases[count] = _mm_cvtss_f32(_mm_cvtph_ps(_mm_cvtsi32_si128(values[column])));
                count += values[column] != HIDDEN;
            }
        }
        visible.count = count;
        for (; count % LANES; ++count) {
            visible.cells[count] = visible.cells[0];
            visible.biases[count] = -INFINITY;
        }
    }

    template <int HEADS>
    void attend(int64_t token, int64_t head, int64_t slice, const Visible & visible, float * scores) const {
        const int64_t width = k->ne[0], shared = head / (q->ne[2] / k->ne[2]), stream = slice / (q->ne[3] / k->ne[3]);
        const char * queries = (const char *) q->data + token * q->nb[1] + head * q->nb[2] + slice * q->nb[3];
        const char * keys = (const char *) k->data + shared * k->nb[2] + stream * k->nb[3];
        const char * values = (const char *) v->data + shared * v->nb[2] + stream * v->nb[3];
        char * results = (char *) out->data + head * out->nb[1] + token * out->nb[2] + slice * out->nb[3];
        const size_t key_bytes = k->nb[1], value_bytes = v->nb[1];

        floats tops[HEADS];
        std::fill_n(tops, HEADS, spread(-INFINITY));
        for (int first = 0; first < visible.count; first += LANES) {
            floats products[HEADS][LANES];
            for (int64_t d = 0; d < width; d += STRETCH) {
                floats query[HEADS][4];
                LANES_UNROLL
                for (int i = 0; i < 4 * HEADS; ++i) {
                    query[i / 4][i % 4] = load((const float *) (queries + i / 4 * q->nb[2]) + d + i % 4 * LANES);
                }
                for (int c = 0; c < LANES; ++c) {
                    const int64_t cell = visible.cells[first + c],
                                  later = visible.cells[std::min(first + c + 2 * LANES, visible.count - 1)];
                    floats sums[HEADS];
                    LANES_UNROLL
                    for (int line = 0; line < 2 * STRETCH; line += 64) {
                        _mm_prefetch(keys + later * key_bytes + 2 * d + line, _MM_HINT_T0);
                        _mm_prefetch(values + cell * value_bytes + 2 * d + line, _MM_HINT_T1);
                    }
                    LANES_UNROLL
                    for (int i = 0; i < 4; ++i) {
                        const floats key = widen((const ggml_fp16_t *) (keys + cell * key_bytes) + d + i * LANES);
                        LANES_UNROLL
                        for (int h = 0; h < HEADS; ++h) {
                            sums[h] = madd(key, query[h][i], i ? sums[h] : d ? products[h][c] : spread(0.0f));
                        }
                    }
                    LANES_UNROLL
                    for (int h = 0; h < HEADS; ++h) {
                        products[h][c] = sums[h];
                    }
                }
            }
            for (int h = 0; h < HEADS; ++h) {
                const floats score =
                    madd(totals(products[h]), spread(ggml_get_op_params_f32(out, 0)), load(visible.biases + first));
                store(scores + h * room + first, score);
                tops[h] = max(tops[h], score);
            }
        }

        floats factors[HEADS];
        for (int h = 0; h < HEADS; ++h) {
            const floats top = spread(largest(tops[h]));
            floats sum = spread(TINY);  // a query may see nothing
            for (float * score = scores + h * room; score < scores + h * room + visible.count; score += LANES) {
                store(score, exp2(mul(sub(load(score), top), spread(LOG2_E))));
                sum = add(sum, load(score));
            }
            factors[h] = spread(1 / total(sum));
        }

        for (int64_t d = 0; d < width; d += STRETCH) {
            floats sums[HEADS][4] = {};
            for (int c = 0; c < visible.count; ++c) {
                LANES_UNROLL
                for (int i = 0; i < 4; ++i) {
                    const floats value =
                        widen((const ggml_fp16_t *) (values + visible.cells[c] * value_bytes) + d + i * LANES);
                    LANES_UNROLL
                    for (int h = 0; h < HEADS; ++h) {
                        sums[h][i] = madd(value, spread(scores[h * room + c]), sums[h][i]);
                    }
                }
            }
            LANES_UNROLL
            for (int i = 0; i < 4 * HEADS; ++i) {
                store((float *) (results + i / 4 * out->nb[1]) + d + i % 4 * LANES,
                      mul(sums[i / 4][i % 4], factors[i / 4]));
            }
        }
    }

    const ggml_tensor *out, *q, *k, *v, *mask, *rows;  // `rows` has the cell of each of the mask's columns
    int64_t room;
};

}  // namespace lanes
