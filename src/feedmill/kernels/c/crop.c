/* Cutting a window out of each image, mirrored or not. */
#include "kernels.h"

enum { VECTOR = 16 };

typedef struct { const uint8_t *from; uint8_t *to; size_t from_stride, to_stride, bytes, count; } lines;

/* Byte i of a mirrored line comes from this many bytes before the end of the original. */
static inline size_t distance(size_t i, size_t pixel_size) {
    return (i / pixel_size + 1) * pixel_size - i % pixel_size;
}

#ifdef FM_X86
#include <immintrin.h>

/* Mirrors as many whole pixels at a time as fit in a vector, in lines of at least one vector. */
__attribute__((target("avx2"))) static void mirror_vectors(lines l, size_t size, const uint8_t *picks) {
    size_t step = VECTOR / size * size, spare = VECTOR - step;
    __m128i order = _mm_loadu_si128((const void *)picks);
    /* The last pixels come from the start of a vector, and go out as two halves that may overlap. */
    __m128i halves = _mm_set_epi64x((int64_t)fm_load64(picks + step - 8), (int64_t)fm_load64(picks));
    __m128i last_order = _mm_sub_epi8(halves, _mm_set1_epi8((char)spare));
    for (; l.count--; l.from += l.from_stride, l.to += l.to_stride) {
        for (size_t at = 0; at + VECTOR <= l.bytes; at += step) {
            __m128i vector = _mm_loadu_si128((const void *)(l.from + l.bytes - at - VECTOR));
            _mm_storeu_si128((void *)(l.to + at), _mm_shuffle_epi8(vector, order));
        }
        __m128i last = _mm_shuffle_epi8(_mm_loadu_si128((const void *)l.from), last_order);
        _mm_storel_epi64((void *)(l.to + l.bytes - step), last);
        _mm_storel_epi64((void *)(l.to + l.bytes - 8), _mm_unpackhi_epi64(last, last));
    }
}
#endif

static inline void mirror_pixels(lines l, size_t size) {
    for (; l.count--; l.from += l.from_stride, l.to += l.to_stride)
        for (size_t at = 0; at < l.bytes; at += size) memcpy(l.to + at, l.from + l.bytes - at - size, size);
}

static void mirror(lines l, size_t size, const uint8_t *picks) {
    (void)picks;
#ifdef FM_X86
    if (fm_cpu.avx2 && size <= VECTOR && l.bytes >= VECTOR) {
        mirror_vectors(l, size, picks);
        return;
    }
#endif
    /* Constant sizes turn each memcpy into a move or two. */
    if (size == 1) mirror_pixels(l, 1);
    else if (size == 3) mirror_pixels(l, 3);
    else if (size == 4) mirror_pixels(l, 4);
    else mirror_pixels(l, size);
}

/* Lines are short, so calling memcpy for each would cost as much as the copying. */
static inline void copy_line(const uint8_t *from, size_t bytes, uint8_t *to) {
    if (bytes < VECTOR) {
        memcpy(to, from, bytes);
        return;
    }
    for (size_t at = 0; at + VECTOR < bytes; at += VECTOR) memcpy(to + at, from + at, VECTOR);
    memcpy(to + bytes - VECTOR, from + bytes - VECTOR, VECTOR);
}

static int64_t clamp(int64_t value, int64_t lowest, int64_t highest) {
    return value < lowest ? lowest : value > highest ? highest : value;
}

static bool holds(fm_images images, size_t count, size_t pixel_size) {
    if (images.height < 1 || images.width < 1 || pixel_size < 1) return false;
    size_t left = images.bytes.size, factors[] = {pixel_size, images.width, images.height};
    for (int i = 0; i < 3; left /= factors[i++])
        if (left % factors[i]) return false;
    return left == count;
}

fm_status fm_crop_pixels(fm_images images, size_t pixel_size, fm_ints windows, fm_images out) {
    size_t count = windows.count / 3;
    if (!holds(images, count, pixel_size) || !holds(out, count, pixel_size))
        return FM_OUT_OF_BOUNDS;
    size_t line = images.width * pixel_size, out_line = out.width * pixel_size;
    uint8_t picks[VECTOR];
    for (size_t i = 0; i < VECTOR; i++) picks[i] = (uint8_t)(VECTOR - distance(i, pixel_size));
    for (size_t i = 0; i < count; i++) {
        int64_t top = clamp(windows.at[3 * i], -out.height, images.height);
        int64_t left = clamp(windows.at[3 * i + 1], -out.width, images.width);
        bool mirrored = windows.at[3 * i + 2] != 0;
        /* The part of the window that lies inside the image. */
        int64_t y0 = clamp(-top, 0, out.height), y1 = clamp(images.height - top, y0, out.height);
        int64_t x0 = clamp(-left, 0, out.width), x1 = clamp(images.width - left, x0, out.width);
        uint8_t *to = out.bytes.data + i * out.height * out_line;
        if (y1 - y0 < out.height || x1 - x0 < out.width) memset(to, 0, out.height * out_line);
        if (y0 == y1 || x0 == x1) continue;
        const uint8_t *from = images.bytes.data + (i * images.height + top + y0) * line;
        from += (left + x0) * pixel_size;
        to += y0 * out_line + (mirrored ? out.width - x1 : x0) * pixel_size;
        size_t bytes = (x1 - x0) * pixel_size, height = y1 - y0;
        if (mirrored) mirror((lines){from, to, line, out_line, bytes, height}, pixel_size, picks);
        else if (bytes == line && bytes == out_line) memcpy(to, from, bytes * height);
        else for (size_t y = 0; y < height; y++) copy_line(from + y * line, bytes, to + y * out_line);
    }
    return FM_OK;
}
