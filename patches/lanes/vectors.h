// The few vector operations that the kernels are written in, for AVX-512 VNNI, AVX-VNNI and AVX2.
#pragma once

#include "ggml-cpu-impl.h"

#if defined(__AVX2__) && defined(__FMA__) && defined(__F16C__)
#define GGML_LANES

#include <immintrin.h>

#include <cstdint>
#include <cstring>
#include <initializer_list>

#if defined(__GNUC__)
#define LANES_INLINE inline __attribute__((always_inline))
#define LANES_NOINLINE __attribute__((noinline))
#define LANES_UNROLL _Pragma("GCC unroll 32")
#else
#define LANES_INLINE __forceinline
#define LANES_NOINLINE __declspec(noinline)
#define LANES_UNROLL
#endif

namespace lanes {

template <typename T> LANES_INLINE T read(const void * from) {
    T value;
    memcpy(&value, from, sizeof(value));
    return value;
}

#if defined(__AVX512VNNI__) && defined(__AVX512BW__) && defined(__AVX512DQ__)
#define VEC(name) _mm512_##name
#define LANES_VNNI(name) name
using floats = __m512;
using ints = __m512i;

LANES_INLINE ints as_ints(floats x) { return _mm512_castps_si512(x); }
LANES_INLINE floats as_floats(ints x) { return _mm512_castsi512_ps(x); }
LANES_INLINE ints flip(ints x, ints bits) { return _mm512_xor_epi32(x, bits); }
LANES_INLINE floats widen(const ggml_fp16_t * x) { return _mm512_cvtph_ps(read<__m256i>(x)); }
LANES_INLINE floats spread_half(ggml_fp16_t x) { return _mm512_cvtph_ps(_mm256_set1_epi16(x)); }
LANES_INLINE ints spread(__m128i x) { return _mm512_broadcast_i32x4(x); }
LANES_INLINE ints spread(__m256i x) { return _mm512_broadcast_i64x4(x); }
LANES_INLINE ints spread(int64_t x) { return _mm512_set1_epi64(x); }

// Transposes the 128-bit parts of the vectors that lie four apart.
LANES_INLINE void transpose_parts(floats * v) {
    const floats a = _mm512_shuffle_f32x4(v[0], v[4], 0x88), b = _mm512_shuffle_f32x4(v[8], v[12], 0x88);
    const floats c = _mm512_shuffle_f32x4(v[0], v[4], 0xdd), d = _mm512_shuffle_f32x4(v[8], v[12], 0xdd);
    v[0] = _mm512_shuffle_f32x4(a, b, 0x88), v[8] = _mm512_shuffle_f32x4(a, b, 0xdd);
    v[4] = _mm512_shuffle_f32x4(c, d, 0x88), v[12] = _mm512_shuffle_f32x4(c, d, 0xdd);
}
#else
#define VEC(name) _mm256_##name
#if defined(__AVXVNNI__)
#define LANES_VNNI(name) "%{vex%} " name
#endif
using floats = __m256;
using ints = __m256i;

LANES_INLINE ints as_ints(floats x) { return _mm256_castps_si256(x); }
LANES_INLINE floats as_floats(ints x) { return _mm256_castsi256_ps(x); }
LANES_INLINE ints flip(ints x, ints bits) { return _mm256_xor_si256(x, bits); }
LANES_INLINE floats widen(const ggml_fp16_t * x) { return _mm256_cvtph_ps(read<__m128i>(x)); }
LANES_INLINE floats spread_half(ggml_fp16_t x) { return _mm256_cvtph_ps(_mm_set1_epi16(x)); }
LANES_INLINE ints spread(__m128i x) { return _mm256_broadcastsi128_si256(x); }
LANES_INLINE ints spread(__m256i x) { return x; }
LANES_INLINE ints spread(int64_t x) { return _mm256_set1_epi64x(x); }

LANES_INLINE void transpose_parts(floats * v) {
    const floats first = _mm256_permute2f128_ps(v[0], v[4], 0x20);
    v[4] = _mm256_permute2f128_ps(v[0], v[4], 0x31);
    v[0] = first;
}
#endif

// VNNI is written in assembly, since GCC copies each sum before the intrinsic adds to it.
#if defined(LANES_VNNI) && defined(__GNUC__)
constexpr bool HAS_VNNI = true;
#else
#undef LANES_VNNI
constexpr bool HAS_VNNI = false;
#endif

constexpr int LANES = sizeof(floats) / sizeof(float);
constexpr float LOG2_E = 1.4426950409f;
constexpr float TINY =
    1e-20f;  // stands in for zero. Its products are still normal numbers, which Intel CPUs need to be fast

LANES_INLINE ints spread(int32_t x) { return VEC(set1_epi32)(x); }
LANES_INLINE floats spread(float x) { return VEC(set1_ps)(x); }
LANES_INLINE floats load(const float * from) { return VEC(loadu_ps)(from); }
LANES_INLINE void store(float * to, floats x) { VEC(storeu_ps)(to, x); }
LANES_INLINE floats add(floats a, floats b) { return VEC(add_ps)(a, b); }
LANES_INLINE floats sub(floats a, floats b) { return VEC(sub_ps)(a, b); }
LANES_INLINE floats mul(floats a, floats b) { return VEC(mul_ps)(a, b); }
LANES_INLINE floats div(floats a, floats b) { return VEC(div_ps)(a, b); }
LANES_INLINE floats max(floats a, floats b) { return VEC(max_ps)(a, b); }
LANES_INLINE floats min(floats a, floats b) { return VEC(min_ps)(a, b); }
LANES_INLINE floats abs(floats x) { return VEC(andnot_ps)(spread(-0.0f), x); }
LANES_INLINE floats madd(floats a, floats b, floats c) { return VEC(fmadd_ps)(a, b, c); }
LANES_INLINE floats to_floats(ints x) { return VEC(cvtepi32_ps)(x); }
LANES_INLINE ints rounded(floats x) { return VEC(cvtps_epi32)(x); }

template <int COUNT> LANES_INLINE ints spread_bytes(const void * from) {
    if constexpr (COUNT == 4) {
        return spread(read<int32_t>(from));
    } else if constexpr (COUNT == 8) {
        return spread(read<int64_t>(from));
    } else if constexpr (COUNT == 16) {
        return spread(read<__m128i>(from));
    } else {
        return spread(read<__m256i>(from));
    }
}

LANES_INLINE void prefetch_to_write(float * place) {
#if defined(__GNUC__)
    __builtin_prefetch(place, 1);
#else
    _m_prefetchw(place);
#endif
}

// Or GCC loads a vector again for each use, and regroups additions until it runs out of registers.
LANES_INLINE ints pinned(ints x) {
#if defined(__GNUC__)
    __asm__("" : "+v"(x));
#endif
    return x;
}

// Adds each lane's two products of 16-bit numbers.
LANES_INLINE ints add_pairs(ints sums, ints a, ints b) {
#if defined(LANES_VNNI)
    __asm__(LANES_VNNI("vpdpwssd %2, %1, %0") : "+v"(sums) : "v"(a), "v"(b));
    return sums;
#else
    return pinned(VEC(add_epi32)(sums, VEC(madd_epi16)(a, b)));
#endif
}

// Products of bytes take one side unsigned, so weights get 128 more, and sums must start that much lower.
LANES_INLINE ints offset(ints weights) { return flip(weights, VEC(set1_epi8)(-128)); }

// Adds each lane's four products of bytes. Without VNNI, each two are summed in 16 bits first, which is
// exact only while those two values add up to no more than 128.
LANES_INLINE ints add_quads(ints sums, ints offset_weights, ints values) {
#if defined(LANES_VNNI)
    __asm__(LANES_VNNI("vpdpbusd %2, %1, %0") : "+v"(sums) : "v"(offset_weights), "v"(values));
    return sums;
#else
    return add_pairs(sums, VEC(maddubs_epi16)(offset_weights, values), VEC(set1_epi16)(1));
#endif
}

LANES_INLINE void transpose(floats * v) {
    LANES_UNROLL
    for (int i = 0; i < LANES; i += 4) {
        const floats a = VEC(unpacklo_ps)(v[i], v[i + 1]), b = VEC(unpacklo_ps)(v[i + 2], v[i + 3]);
        const floats c = VEC(unpackhi_ps)(v[i], v[i + 1]), d = VEC(unpackhi_ps)(v[i + 2], v[i + 3]);
        v[i] = VEC(shuffle_ps)(a, b, 0x44), v[i + 1] = VEC(shuffle_ps)(a, b, 0xee);
        v[i + 2] = VEC(shuffle_ps)(c, d, 0x44), v[i + 3] = VEC(shuffle_ps)(c, d, 0xee);
    }
    LANES_UNROLL
    for (int i = 0; i < 4; ++i) {
        transpose_parts(v + i);
    }
}

// Each vector's sum, in the lane of its number.
LANES_INLINE floats totals(const floats * v) {
    floats fours[LANES];
    LANES_UNROLL
    for (int i = 0; i < LANES; i += 4) {
        const floats a = add(VEC(unpacklo_ps)(v[i], v[i + 1]), VEC(unpackhi_ps)(v[i], v[i + 1]));
        const floats b = add(VEC(unpacklo_ps)(v[i + 2], v[i + 3]), VEC(unpackhi_ps)(v[i + 2], v[i + 3]));
        fours[i] = add(VEC(shuffle_ps)(a, b, 0x44), VEC(shuffle_ps)(a, b, 0xee));
    }
    transpose_parts(fours);
    LANES_UNROLL
    for (int i = 4; i < LANES; i += 4) {
        fours[0] = add(fours[0], fours[i]);
    }
    return fours[0];
}

// Two to the power of x, within 4 parts in a million, for x from -80 to 127.
LANES_INLINE floats exp2(floats x) {
    const floats shift = spread(0x1.8p23f);  // leaves the nearest whole number in the sum's last bits
    x = max(spread(-80.0f), x);
    const floats whole = add(x, shift), rest = sub(x, sub(whole, shift));
    floats power = spread(0.00957010f);
    for (float term : { 0.0559179f, 0.240247f, 0.693122f, 0.999999f }) {
        power = madd(power, rest, spread(term));
    }
    return as_floats(VEC(add_epi32)(as_ints(power), VEC(slli_epi32)(as_ints(whole), 23)));
}

template <typename Combine> LANES_INLINE float across(floats x, Combine combine) {
    float values[LANES];
    store(values, x);
    LANES_UNROLL
    for (int half = LANES / 2; half > 0; half /= 2) {
        LANES_UNROLL
        for (int i = 0; i < half; ++i) {
            values[i] = combine(values[i], values[i + half]);
        }
    }
    return values[0];
}

LANES_INLINE float total(floats x) {
    return across(x, [](float a, float b) { return a + b; });
}
LANES_INLINE float largest(floats x) {
    return across(x, [](float a, float b) { return a > b ? a : b; });
}

}  // namespace lanes
#endif
