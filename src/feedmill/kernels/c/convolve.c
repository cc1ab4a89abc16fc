/* The resampler's two passes: portable, with AVX2 and with NEON. All give the same bytes. */
#include "resample.h"

enum { HALF = 1 << (FM_WEIGHT_BITS - 1), VECTOR = 16 };

static inline uint8_t rounded(int32_t sum) {
    sum = (sum + HALF) >> FM_WEIGHT_BITS;
    return (uint8_t)(sum < 0 ? 0 : sum > 255 ? 255 : sum);
}

static inline void across(const uint8_t *in, size_t channels, const fm_weights *w, uint8_t *out) {
    for (size_t x = 0; x < w->count; x++) {
        const uint8_t *pixel = in + w->starts[x] * channels;
        const int32_t *weights = w->weights + x * w->taps;
        int32_t sums[3] = {0};
        for (int32_t k = 0; k < w->used[x]; k++, pixel += channels)
            for (size_t c = 0; c < channels; c++) sums[c] += pixel[c] * weights[k];
        for (size_t c = 0; c < channels; c++) *out++ = rounded(sums[c]);
    }
}

/* In blocks, which compilers can give to whatever vector unit there is. */
static void down(const uint8_t *in, size_t stride, size_t bytes, const int32_t *weights,
                 int32_t used, uint8_t *out) {
    enum { BLOCK = 256 };
    for (size_t at = 0; at < bytes; at += BLOCK) {
        size_t count = bytes - at < BLOCK ? bytes - at : BLOCK;
        int32_t sums[BLOCK] = {0};
        for (int32_t k = 0; k < used; k++)
            for (size_t i = 0; i < count; i++) sums[i] += in[k * stride + at + i] * weights[k];
        for (size_t i = 0; i < count; i++) out[at + i] = rounded(sums[i]);
    }
}

#if defined(FM_X86)
#include <immintrin.h>

#define HAS_VECTORS fm_cpu.avx2
#define VECTOR_CODE __attribute__((target("avx2")))
#define VECTOR_PART __attribute__((target("avx2"), always_inline)) static inline
enum { DOWN_BYTES = 32 };

/* AVX2 multiplies pairs of 16-bit numbers, so each weight is taken in two parts. */
typedef struct { __m256i high, low; } sums;

VECTOR_PART sums no_sums(void) {
    return (sums){_mm256_setzero_si256(), _mm256_set1_epi32(HALF)};
}

VECTOR_PART sums add(sums s, __m256i pairs, const int16_t *halves) {
    __m256i high = _mm256_set1_epi32((int)fm_load32((const uint8_t *)halves));
    __m256i low = _mm256_set1_epi32((int)fm_load32((const uint8_t *)(halves + 2)));
    return (sums){_mm256_add_epi32(s.high, _mm256_madd_epi16(pairs, high)),
                  _mm256_add_epi32(s.low, _mm256_madd_epi16(pairs, low))};
}

VECTOR_PART __m256i levels(sums s) {
    __m256i total = _mm256_add_epi32(_mm256_slli_epi32(s.high, FM_LOW_BITS), s.low);
    return _mm256_srai_epi32(total, FM_WEIGHT_BITS);
}

VECTOR_PART __m256i packed(const __m256i v[4]) {
    return _mm256_packus_epi16(_mm256_packs_epi32(v[0], v[1]), _mm256_packs_epi32(v[2], v[3]));
}

#define BOTH_LANES(...) _mm256_setr_epi8(__VA_ARGS__, __VA_ARGS__)

/* Each lane holds one line. */
VECTOR_PART void across_lanes(const uint8_t *const in[2], size_t channels, const fm_weights *w,
                              size_t taps, uint8_t *const out[2]) {
    /* Two neighbours side by side for each channel, in 16 bits. A negative index gives zero. */
    enum { Z = -64 };
    __m256i near = channels == 3 ? BOTH_LANES(0, Z, 3, Z, 1, Z, 4, Z, 2, Z, 5, Z, Z, Z, Z, Z)
                                 : BOTH_LANES(0, Z, 1, Z, Z, Z, Z, Z, Z, Z, Z, Z, Z, Z, Z, Z);
    __m256i far = _mm256_add_epi8(near, _mm256_set1_epi8((char)(2 * channels)));
    __m256i tight = channels == 3 ? BOTH_LANES(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, Z, Z, Z, Z)
                                  : BOTH_LANES(0, 4, 8, 12, Z, Z, Z, Z, Z, Z, Z, Z, Z, Z, Z, Z);
    const uint8_t *upper = in[0], *lower = in[1];
    const int32_t *starts = w->starts;
    const int16_t *halves = w->halves;
    for (size_t at = 0, bytes = w->count * channels; at < bytes; at += FM_GROUP * channels) {
        __m256i pixels[FM_GROUP];
        for (int i = 0; i < FM_GROUP; i++, halves += 2 * taps) {
            sums s = no_sums();
            size_t from = (size_t)*starts++ * channels;
            for (size_t k = 0; k < taps; k += 4, from += 4 * channels) {
                __m256i four = _mm256_loadu2_m128i((const void *)(lower + from), (const void *)(upper + from));
                s = add(s, _mm256_shuffle_epi8(four, near), halves + 2 * k);
                if (k + 2 < taps) s = add(s, _mm256_shuffle_epi8(four, far), halves + 2 * k + 4);
            }
            pixels[i] = levels(s);
        }
        __m256i group = _mm256_shuffle_epi8(packed(pixels), tight);
        if (at + VECTOR <= bytes) {
            _mm256_storeu2_m128i((void *)(out[1] + at), (void *)(out[0] + at), group);
        } else {
            uint8_t last[2][VECTOR];
            _mm256_storeu_si256((void *)last, group);
            for (int line = 0; line < 2; line++) memcpy(out[line] + at, last[line], bytes - at);
        }
    }
}

VECTOR_CODE static void across_vectors(const uint8_t *const in[2], size_t channels,
                                       const fm_weights *w, uint8_t *const out[2]) {
    /* Constants unroll the loops for what is common: colour, shrunk by less than three. */
    if (channels == 1) across_lanes(in, 1, w, w->taps, out);
    else if (w->taps == 2) across_lanes(in, 3, w, 2, out);
    else if (w->taps == 4) across_lanes(in, 3, w, 4, out);
    else if (w->taps == 6) across_lanes(in, 3, w, 6, out);
    else across_lanes(in, 3, w, w->taps, out);
}

VECTOR_PART void down_vector(const uint8_t *in, size_t stride, const int16_t *halves, int32_t used,
                             uint8_t *out) {
    __m256i zero = _mm256_setzero_si256();
    sums s[4] = {no_sums(), no_sums(), no_sums(), no_sums()};
    for (int32_t k = 0; k < used; k += 2) {
        __m256i a = _mm256_loadu_si256((const void *)(in + k * stride));
        __m256i b = k + 1 < used ? _mm256_loadu_si256((const void *)(in + (k + 1) * stride)) : zero;
        __m256i left = _mm256_unpacklo_epi8(a, b), right = _mm256_unpackhi_epi8(a, b);
        s[0] = add(s[0], _mm256_unpacklo_epi8(left, zero), halves + 2 * k);
        s[1] = add(s[1], _mm256_unpackhi_epi8(left, zero), halves + 2 * k);
        s[2] = add(s[2], _mm256_unpacklo_epi8(right, zero), halves + 2 * k);
        s[3] = add(s[3], _mm256_unpackhi_epi8(right, zero), halves + 2 * k);
    }
    __m256i all[4] = {levels(s[0]), levels(s[1]), levels(s[2]), levels(s[3])};
    _mm256_storeu_si256((void *)out, packed(all));
}

VECTOR_CODE static void down_vectors(const uint8_t *in, size_t stride, size_t bytes,
                                     const fm_weights *w, size_t y, uint8_t *out) {
    const int16_t *halves = w->halves + 2 * y * w->taps;
    int32_t used = w->used[y];
    for (size_t next = 0; next < bytes; next += DOWN_BYTES) {
        size_t at = next + DOWN_BYTES <= bytes ? next : bytes - DOWN_BYTES;
        if (used == 2) down_vector(in + at, stride, halves, 2, out + at);
        else if (used == 3) down_vector(in + at, stride, halves, 3, out + at);
        else if (used == 4) down_vector(in + at, stride, halves, 4, out + at);
        else down_vector(in + at, stride, halves, used, out + at);
    }
}

#elif defined(__aarch64__)
#include <arm_neon.h>

#define HAS_VECTORS fm_cpu.neon
enum { DOWN_BYTES = 16 };

static inline uint8x16_t packed(const int32x4_t sums[4]) {
    int16x4_t levels[4];
    for (int i = 0; i < 4; i++) levels[i] = vmovn_s32(vrshrq_n_s32(sums[i], FM_WEIGHT_BITS));
    return vcombine_u8(vqmovun_s16(vcombine_s16(levels[0], levels[1])),
                       vqmovun_s16(vcombine_s16(levels[2], levels[3])));
}

static void across_vectors(const uint8_t *const in[2], size_t channels, const fm_weights *w,
                           uint8_t *const out[2]) {
    /* A pixel's channels in 32 bits each. An index beyond the vector gives zero. */
    enum { Z = 64 };
    static const uint8_t WIDE[VECTOR] = {0, Z, Z, Z, 1, Z, Z, Z, 2, Z, Z, Z, Z, Z, Z, Z};
    static const uint8_t TIGHT[2][VECTOR] = {{0, 4, 8, 12}, {0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14}};
    uint8x16_t near = vld1q_u8(WIDE), far = vaddq_u8(near, vdupq_n_u8((uint8_t)channels));
    uint8x16_t tight = vld1q_u8(TIGHT[channels == 3]);
    size_t bytes = w->count * channels, taps = w->taps;
    for (size_t x = 0, at = 0; at < bytes; x += FM_GROUP, at += FM_GROUP * channels) {
        int32x4_t sums[2][FM_GROUP];
        for (int i = 0; i < FM_GROUP; i++) {
            sums[0][i] = sums[1][i] = vdupq_n_s32(0);
            for (size_t k = 0; k < taps; k += 2) {
                int32x2_t weights = vld1_s32(w->weights + (x + i) * taps + k);
                for (int line = 0; line < 2; line++) {
                    uint8x16_t two = vld1q_u8(in[line] + (w->starts[x + i] + k) * channels);
                    int32x4_t a = vreinterpretq_s32_u8(vqtbl1q_u8(two, near));
                    int32x4_t b = vreinterpretq_s32_u8(vqtbl1q_u8(two, far));
                    sums[line][i] = vmlaq_lane_s32(vmlaq_lane_s32(sums[line][i], a, weights, 0), b, weights, 1);
                }
            }
        }
        for (int line = 0; line < 2; line++) {
            uint8_t last[VECTOR];
            bool has_room = at + VECTOR <= bytes;
            vst1q_u8(has_room ? out[line] + at : last, vqtbl1q_u8(packed(sums[line]), tight));
            if (!has_room) memcpy(out[line] + at, last, bytes - at);
        }
    }
}

static void down_vectors(const uint8_t *in, size_t stride, size_t bytes, const fm_weights *w,
                         size_t y, uint8_t *out) {
    const int32_t *weights = w->weights + y * w->taps;
    for (size_t next = 0; next < bytes; next += DOWN_BYTES) {
        size_t at = next + DOWN_BYTES <= bytes ? next : bytes - DOWN_BYTES;
        int32x4_t zero = vdupq_n_s32(0), sums[4] = {zero, zero, zero, zero};
        for (int32_t k = 0; k < w->used[y]; k++) {
            uint8x16_t line = vld1q_u8(in + k * stride + at);
            uint16x8_t left = vmovl_u8(vget_low_u8(line)), right = vmovl_high_u8(line);
            uint32x4_t wide[4] = {vmovl_u16(vget_low_u16(left)), vmovl_high_u16(left),
                                  vmovl_u16(vget_low_u16(right)), vmovl_high_u16(right)};
            for (int i = 0; i < 4; i++)
                sums[i] = vmlaq_n_s32(sums[i], vreinterpretq_s32_u32(wide[i]), weights[k]);
        }
        vst1q_u8(out + at, packed(sums));
    }
}
#endif

void fm_convolve_across(fm_lines in, size_t lines, size_t channels, const fm_weights *w, fm_lines out) {
    size_t y = 0;
#ifdef HAS_VECTORS
    /* Vectors read past the end of a line, so the last lines of a buffer may have to do without. */
    size_t reach = (w->to - w->from + w->taps) * channels + VECTOR;
    for (; HAS_VECTORS && y < lines; y += 2) {
        size_t next = y + 1 < lines ? y + 1 : y;
        if (next * in.stride + reach > (size_t)(in.end - in.data)) break;
        const uint8_t *from[2] = {in.data + y * in.stride, in.data + next * in.stride};
        uint8_t *to[2] = {out.data + y * out.stride, out.data + next * out.stride};
        across_vectors(from, channels, w, to);
    }
#endif
    for (; y < lines; y++) {
        if (channels == 1) across(in.data + y * in.stride, 1, w, out.data + y * out.stride);
        else across(in.data + y * in.stride, 3, w, out.data + y * out.stride);
    }
}

void fm_convolve_down(fm_lines in, size_t bytes, const fm_weights *w, fm_lines out) {
    for (size_t y = 0; y < w->count; y++) {
        const uint8_t *from = in.data + (size_t)w->starts[y] * in.stride;
        uint8_t *to = out.data + y * out.stride;
#ifdef HAS_VECTORS
        if (HAS_VECTORS && bytes >= DOWN_BYTES) {
            down_vectors(from, in.stride, bytes, w, y, to);
            continue;
        }
#endif
        down(from, in.stride, bytes, w->weights + y * w->taps, w->used[y], to);
    }
}
