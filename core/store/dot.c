#include "store/dot.h"

static int32_t portable_product(const int8_t *codes, const int16_t *query, size_t length)
{
    int32_t sum = 0;

    for (size_t i = 0; i < length; i++)
        sum += codes[i] * query[i];
    return sum;
}

static const pg_dot portable = {"portable", portable_product};

#if defined(__x86_64__)

#include <immintrin.h>

__attribute__((target("avx2"))) static int32_t avx2_product(const int8_t *codes,
                                                            const int16_t *query, size_t length)
{
    __m256i sums = _mm256_setzero_si256();

#pragma GCC unroll 4
    for (size_t i = 0; i < length; i += PG_DOT_STEP) {
        __m256i wide = _mm256_cvtepi8_epi16(_mm_loadu_si128((const __m128i *)(codes + i)));
        __m256i factors = _mm256_loadu_si256((const __m256i *)(query + i));
        sums = _mm256_add_epi32(sums, _mm256_madd_epi16(wide, factors));
    }
    __m128i half = _mm_add_epi32(_mm256_castsi256_si128(sums), _mm256_extracti128_si256(sums, 1));
    half = _mm_add_epi32(half, _mm_srli_si128(half, 8));
    return _mm_cvtsi128_si32(_mm_add_epi32(half, _mm_srli_si128(half, 4)));
}

const pg_dot *const *pg_dot_available(void)
{
    static const pg_dot avx2 = {"AVX2", avx2_product};
    static const pg_dot *const all[] = {&avx2, &portable, NULL};

    return __builtin_cpu_supports("avx2") ? all : all + 1;
}

#elif defined(__aarch64__)

#include <arm_neon.h>

static int32_t neon_product(const int8_t *codes, const int16_t *query, size_t length)
{
    int32x4_t a = vdupq_n_s32(0), b = a, c = a, d = a;

    for (size_t i = 0; i < length; i += PG_DOT_STEP) {
        int8x16_t bytes = vld1q_s8(codes + i);
        int16x8_t low = vmovl_s8(vget_low_s8(bytes)), high = vmovl_high_s8(bytes);
        int16x8_t first = vld1q_s16(query + i), second = vld1q_s16(query + i + 8);
        a = vmlal_s16(a, vget_low_s16(low), vget_low_s16(first));
        b = vmlal_high_s16(b, low, first);
        c = vmlal_s16(c, vget_low_s16(high), vget_low_s16(second));
        d = vmlal_high_s16(d, high, second);
    }
    return vaddvq_s32(vaddq_s32(vaddq_s32(a, b), vaddq_s32(c, d)));
}

const pg_dot *const *pg_dot_available(void)
{
    static const pg_dot neon = {"NEON", neon_product};
    static const pg_dot *const all[] = {&neon, &portable, NULL};

    return all;
}

#else

const pg_dot *const *pg_dot_available(void)
{
    static const pg_dot *const all[] = {&portable, NULL};

    return all;
}

#endif
