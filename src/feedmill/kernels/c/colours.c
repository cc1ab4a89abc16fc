/* Changes of brightness, colour and tone, with Pillow's arithmetic. The loops are for compilers to
 * vectorize, so on x86 all of them are compiled a second time for AVX2. */
#include "resample.h"

#include <stdlib.h>

/* These values are repeated in ../codes.py. */
enum { NONE, BRIGHTNESS, CONTRAST, SATURATION, HUE, SHARPNESS, POSTERIZE, SOLARIZE, AUTOCONTRAST, EQUALIZE };
enum { LEVELS = 256 };

typedef struct { uint8_t *data; size_t height, width, channels, size; } image;

FM_INLINE int32_t least(int32_t a, int32_t b) { return a < b ? a : b; }
FM_INLINE int32_t most(int32_t a, int32_t b) { return a > b ? a : b; }
FM_INLINE uint8_t level(int32_t value) { return (uint8_t)least(most(value, 0), 255); }

/* `base` at a factor of 0, and `value` at 1. */
FM_INLINE uint8_t blend(int32_t base, int32_t value, float factor) {
    float change = factor * (float)(value - base); /* Apart, so that no compiler fuses the two. */
    return level((int32_t)((float)base + change));
}

FM_INLINE uint8_t luma(const uint8_t *p) { return (uint8_t)((p[0] * 19595 + p[1] * 38470 + p[2] * 7471 + 32768) >> 16); }

FM_INLINE int32_t mean_luma(image m) {
    uint64_t total = 0, count = m.height * m.width;
    if (m.channels == 1) for (size_t i = 0; i < count; i++) total += m.data[i];
    else for (size_t i = 0; i < count; i++) total += luma(m.data + 3 * i);
    return (int32_t)((2 * total + count) / (2 * count));
}

FM_INLINE void blend_with(image m, int32_t base, float factor) {
    for (size_t i = 0; i < m.size; i++) m.data[i] = blend(base, m.data[i], factor);
}

FM_INLINE void saturate(image m, float factor) {
    for (size_t i = 0; i < m.height * m.width; i++) {
        uint8_t *p = m.data + 3 * i, grey = luma(p);
        for (int c = 0; c < 3; c++) p[c] = blend(grey, p[c], factor);
    }
}

FM_INLINE uint8_t channel_at(int32_t place, int32_t top, int32_t chroma) {
    place -= place >= 12 * chroma ? 12 * chroma : place >= 6 * chroma ? 6 * chroma : 0;
    return (uint8_t)(top - most(least(least(place, 4 * chroma - place), chroma), 0));
}

FM_INLINE void turn_hue(image m, double turns) {
    turns -= (int32_t)turns;
    int32_t sixths = (int32_t)((turns < 0 ? turns + 1 : turns) * 6 * 65536);
    for (size_t i = 0; i < m.height * m.width; i++) {
        uint8_t *p = m.data + 3 * i;
        int32_t r = p[0], g = p[1], b = p[2], top = most(r, most(g, b)), chroma = top - least(r, least(g, b));
        int32_t hue = top == r ? g - b : top == g ? b - r + 2 * chroma : r - g + 4 * chroma;
        hue += (chroma * sixths + 32768) >> 16;
        for (int c = 0; c < 3; c++) p[c] = channel_at(hue + (5 - 2 * c) * chroma, top, chroma);
    }
}

/* A blend with the image smoothed over three by three pixels. The border stays. */
FM_INLINE void sharpen(image m, float factor, const uint8_t *restrict copy) {
    size_t stride = m.width * m.channels, step = m.channels;
    for (size_t y = 1; y + 1 < m.height; y++) {
        const uint8_t *above = copy + (y - 1) * stride, *line = above + stride, *below = line + stride;
        uint8_t *restrict out = m.data + y * stride;
        for (size_t i = step; i < stride - step; i++) {
            uint16_t sum = (uint16_t)(above[i - step] + above[i] + above[i + step] + line[i - step] + 5 * line[i] +
                                      line[i + step] + below[i - step] + below[i] + below[i + step] + 6);
            out[i] = blend(sum / 13, line[i], factor);
        }
    }
}

/* These two make a table of new levels, which starts as the levels themselves. */
static void stretch(int low, int high, uint8_t table[LEVELS]) {
    double scale = 255.0 / (high - low), offset = -low * scale;
    for (int i = low; i <= high; i++) {
        double scaled = i * scale;
        table[i] = level((int32_t)(scaled + offset));
    }
}

static void equalize(const size_t counts[LEVELS], size_t below_highest, uint8_t table[LEVELS]) {
    size_t step = below_highest / 255, total = step / 2;
    for (int i = 0; step && i < LEVELS; total += counts[i++]) table[i] = total / step > 255 ? 255 : (uint8_t)(total / step);
}

FM_INLINE void spread_levels(image m, size_t channels, bool equalizes) {
    size_t counts[3][LEVELS] = {{0}};
    uint8_t tables[3][LEVELS];
    for (size_t i = 0; i < m.size; i += channels)
        for (size_t c = 0; c < channels; c++) counts[c][m.data[i + c]]++;
    for (size_t c = 0; c < channels; c++) {
        int low = 0, high = LEVELS - 1;
        while (low < high && !counts[c][low]) low++;
        while (high > low && !counts[c][high]) high--;
        for (int i = 0; i < LEVELS; i++) tables[c][i] = (uint8_t)i;
        if (low < high && equalizes) equalize(counts[c], m.height * m.width - counts[c][high], tables[c]);
        else if (low < high) stretch(low, high, tables[c]);
    }
    for (size_t i = 0; i < m.size; i += channels)
        for (size_t c = 0; c < channels; c++) m.data[i + c] = tables[c][m.data[i + c]];
}

FM_INLINE void adjust(image m, int64_t kind, double amount, uint8_t *scratch) {
    if (kind == BRIGHTNESS || kind == CONTRAST) {
        blend_with(m, kind == CONTRAST ? mean_luma(m) : 0, (float)amount);
    } else if (kind == SATURATION && m.channels == 3) {
        saturate(m, (float)amount);
    } else if (kind == HUE && m.channels == 3) {
        turn_hue(m, amount);
    } else if (kind == SHARPNESS) {
        sharpen(m, (float)amount, memcpy(scratch, m.data, m.size));
    } else if (kind == POSTERIZE) {
        uint8_t kept = (uint8_t)(0xFF00 >> least(most((int32_t)amount, 0), 8));
        for (size_t i = 0; i < m.size; i++) m.data[i] &= kept;
    } else if (kind == SOLARIZE && amount <= 255) {
        uint8_t threshold = level((int32_t)amount + ((int32_t)amount < amount));
        for (size_t i = 0; i < m.size; i++) m.data[i] ^= m.data[i] < threshold ? 0 : 255;
    } else if (kind == AUTOCONTRAST || kind == EQUALIZE) {
        if (m.channels == 1) spread_levels(m, 1, kind == EQUALIZE);
        else spread_levels(m, 3, kind == EQUALIZE);
    }
}

#ifdef FM_X86
__attribute__((target("avx2"))) static void adjust_avx2(image m, int64_t kind, double amount, uint8_t *scratch) {
    adjust(m, kind, amount, scratch);
}
#endif

fm_status fm_adjust_colours(fm_list images, fm_ints shapes, fm_ints kinds, fm_bytes amounts) {
    if (!fm_have_shapes(images, shapes) || amounts.size != kinds.count * sizeof(double)) return FM_OUT_OF_BOUNDS;
    const double *amount = (const double *)amounts.data;
    for (size_t i = 0; i < kinds.count; i++)
        if (!(amount[i] >= -1e6 && amount[i] <= 1e6)) return FM_OUT_OF_BOUNDS;
    for (size_t i = 0; i < images.count; i++)
        if (shapes.at[3 * i + 2] != 1 && shapes.at[3 * i + 2] != 3) return FM_OUT_OF_BOUNDS;
    fm_bytes scratch = {0};
    for (size_t i = 0; i < images.count; i++) {
        const int64_t *shape = shapes.at + 3 * i;
        image m = {images.at[i].data, (size_t)shape[0], (size_t)shape[1], (size_t)shape[2], images.at[i].size};
        if (!fm_reserve(&scratch, m.size)) return FM_NO_MEMORY;
        for (size_t each = kinds.count / images.count, k = i * each; k < (i + 1) * each; k++) {
#ifdef FM_X86
            if (fm_cpu.avx2) {
                adjust_avx2(m, kinds.at[k], amount[k], scratch.data);
                continue;
            }
#endif
            adjust(m, kinds.at[k], amount[k], scratch.data);
        }
    }
    free(scratch.data);
    return FM_OK;
}
