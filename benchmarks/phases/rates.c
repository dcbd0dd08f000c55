// Prints an x86 machine's best rates on all of OpenMP's threads: int8 GOP/s, float32 GFLOP/s, and GB/s read.

#include <immintrin.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#if defined(__AVX512VNNI__)
#define R "%%zmm"
#define WIDTH 64
#define INT8(n) "vpdpbusd " R "14, " R "15, " R #n ";"
#elif defined(__AVXVNNI__)
#define R "%%ymm"
#define WIDTH 32
#define INT8(n) "%{vex%} vpdpbusd " R "14, " R "15, " R #n ";"
#else
#define R "%%ymm"
#define WIDTH 32
#define INT8(n) "vpmaddubsw " R "14, " R "15, " R "13; vpmaddwd " R "14, " R "13, " R "13; vpaddd " R "13, " R #n ", " R #n ";"
#endif
#define FLOAT32(n) "vfmadd231ps " R "14, " R "15, " R #n ";"
#define TWELVE(I) I(0) I(1) I(2) I(3) I(4) I(5) I(6) I(7) I(8) I(9) I(10) I(11)

enum { ROUNDS = 2000000, BYTES = 400000000, TRIES = 20 };
static char * memory;

static void int8(void) {
    _mm256_zeroall();
    for (int i = 0; i < ROUNDS; ++i) __asm__ volatile(TWELVE(INT8) :);
}

static void float32(void) {
    _mm256_zeroall();
    for (int i = 0; i < ROUNDS; ++i) __asm__ volatile(TWELVE(FLOAT32) :);
}

static void reading(void) {
    const size_t share = BYTES / omp_get_num_threads();
    const volatile char * own = memory + share * omp_get_thread_num();
    for (size_t i = 0; i < share; i += 64) (void) own[i];
}

static double least_seconds(void (*work)(void)) {
    double least = 1e9;
    for (int i = 0; i < TRIES; ++i) {
        const double start = omp_get_wtime();
#pragma omp parallel
        work();
        const double taken = omp_get_wtime() - start;
        least = taken < least ? taken : least;
    }
    return least;
}

int main(void) {
    memory = memset(malloc(BYTES), 1, BYTES);
    const double products = 2e-9 * 12 * ROUNDS * WIDTH * omp_get_max_threads();
    printf("%f %f %f\n", products / least_seconds(int8), products / 4 / least_seconds(float32),
           1e-9 * BYTES / least_seconds(reading));
}
