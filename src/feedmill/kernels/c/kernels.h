/* The kernels: loops over buffers that the caller owns. None of them touches Python.
 * Each has a twin of the same name in ../twins, which documents its contract. */
#ifndef FEEDMILL_KERNELS_H
#define FEEDMILL_KERNELS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "The kernels assume a little-endian machine; the NumPy twins run elsewhere."
#endif
#if defined(__GNUC__) && defined(__x86_64__)
#define FM_X86 1
#endif

/* These values are repeated in ../codes.py. */
typedef enum {
    FM_OK,
    FM_BAD_LENGTH_CRC,
    FM_BAD_PAYLOAD_CRC,
    FM_WRONG_LENGTH,
    FM_IRREGULAR,
    FM_UNKNOWN_KEY,
    FM_NOT_DENSE,
    FM_SHORT_READ,
    FM_OS_ERROR,
    FM_OUT_OF_BOUNDS,
    FM_NO_MEMORY
} fm_status;
typedef enum { FM_MISSING, FM_BYTES, FM_FLOAT, FM_INT64, FM_STEPS } fm_kind;
enum { FM_HEADER_SIZE = 12, FM_FOOTER_SIZE = 4 };

typedef struct { fm_status status; size_t index; } fm_result;
typedef struct { uint8_t *data; size_t size; } fm_bytes;
typedef struct { int64_t *at; size_t count; } fm_ints;
typedef struct { int64_t *starts, *sizes; size_t count; } fm_spans;
typedef struct { fm_bytes *at; size_t count; } fm_list;

static inline bool fm_inside(int64_t start, int64_t size, size_t limit) {
    return (uint64_t)start <= limit && (uint64_t)size <= limit - (uint64_t)start;
}
static inline uint64_t fm_load64(const uint8_t *p) { uint64_t v; memcpy(&v, p, 8); return v; }
static inline uint32_t fm_load32(const uint8_t *p) { uint32_t v; memcpy(&v, p, 4); return v; }
static inline uint32_t fm_load32_big(const uint8_t *p) {
    return (uint32_t)p[0] << 24 | (uint32_t)p[1] << 16 | (uint32_t)p[2] << 8 | p[3];
}

/* Whether each image has the size of its height, width and bytes in a pixel, none of them 0. */
static inline bool fm_have_shapes(fm_list images, fm_ints shapes) {
    if (shapes.count != 3 * images.count) return false;
    for (size_t i = 0; i < images.count; i++) {
        size_t rest = images.at[i].size;
        for (const int64_t *side = shapes.at + 3 * i; side < shapes.at + 3 * i + 3; rest /= (size_t)*side++)
            if (*side < 1 || rest % (size_t)*side) return false;
        if (rest != 1) return false;
    }
    return true;
}

#ifdef __GNUC__
#define FM_INLINE __attribute__((always_inline)) static inline
#define FM_PREFETCH(address) __builtin_prefetch(address)
#else
#define FM_INLINE static __forceinline
#define FM_PREFETCH(address) ((void)(address))
#endif

/* cpu.c */
typedef struct { bool crc, avx2, neon; } fm_cpu_features;
extern fm_cpu_features fm_cpu;
void fm_detect_cpu(bool enabled);

/* crc32c.c */
void fm_crc32c_init(void);
uint32_t fm_crc32c(uint32_t crc, const uint8_t *data, size_t size);
void fm_crc32c_three(const uint8_t *const data[3], const size_t size[3], uint32_t crc[3]);

/* records.c */
fm_result fm_frame_records(fm_bytes buffer, size_t *offset, fm_spans payloads);
fm_result fm_check_records(fm_bytes buffer, fm_spans payloads);
int64_t fm_find_header(fm_bytes buffer, size_t offset);
void fm_seal_record(uint8_t *payload, uint64_t size);

/* ranges.c */
fm_result fm_read_ranges(fm_ints descriptors, fm_spans ranges, fm_bytes out, fm_ints targets,
                         int *os_error);
fm_status fm_copy_ranges(fm_bytes buffer, fm_spans ranges, fm_bytes out, fm_ints targets);
fm_status fm_gather_rows(fm_bytes table, size_t row_size, fm_ints rows, fm_bytes out);

/* example_decode.c */
typedef struct { int64_t kind, count, start, size; } fm_cell;
typedef struct {
    const uint8_t *key;
    size_t key_size;
    bool is_sequence;
    fm_kind kind; /* FM_MISSING: `out` takes a cell per record, not values. */
    size_t count;
    fm_bytes out;
} fm_slot;
fm_result fm_decode_examples(fm_bytes buffer, fm_spans payloads, const fm_slot *slots,
                             size_t slot_count, bool strict);
fm_status fm_locate_steps(fm_bytes buffer, const fm_cell *cells, size_t count, fm_bytes out);
fm_status fm_read_values(fm_bytes buffer, const fm_cell *cells, size_t count, fm_bytes out);

/* example_encode.c */
typedef struct {
    const uint8_t *key;
    size_t key_size;
    fm_kind kind;
    fm_bytes data;
    fm_ints value_offsets, list_offsets, step_offsets;
} fm_column;
fm_status fm_encode_examples(const fm_column *columns, size_t column_count, fm_bytes out,
                             fm_ints starts);

/* inflate.c: whether the stream is sound and fills `out` exactly. Both have slack after them. */
enum { FM_INFLATE_SLACK = 16 };
void fm_inflate_init(void);
uint32_t fm_adler32(fm_bytes bytes);
bool fm_inflate(fm_bytes stream, fm_bytes out);

/* files.c */
enum { FM_STAMP_FIELDS = 4 };
fm_result fm_write_files(fm_bytes paths, fm_bytes buffer, fm_spans contents);
size_t fm_stamp_files(fm_bytes paths, fm_ints stamps);
size_t fm_read_files(fm_bytes paths, const int64_t *stamps, fm_list contents);

/* names.c */
fm_status fm_order_paths(fm_bytes paths, fm_ints order);

/* jpeg_headers.c */
enum { FM_JPEG_FIELDS = 4 };
fm_status fm_read_jpeg_headers(fm_list files, fm_ints out);

/* resample.c */
typedef enum { FM_NEAREST, FM_BILINEAR, FM_BICUBIC } fm_filter;
typedef struct { double start, length, flips_part, low, high, size, offset, extent, flips_result; } fm_axis;
fm_status fm_resample_images(fm_list images, fm_ints sizes, size_t channels, fm_bytes axes,
                             fm_filter filter, fm_list outs);

/* warp.c */
fm_status fm_warp_images(fm_list images, fm_ints shapes, fm_ints steps);

/* colours.c */
fm_status fm_adjust_colours(fm_list images, fm_ints shapes, fm_ints kinds, fm_bytes amounts);

/* deflate.c */
fm_status fm_deflate_runs(fm_bytes rows, fm_bytes out, fm_ints sizes);

/* png.c */
void fm_png_init(void);
fm_status fm_decode_pngs(fm_bytes buffer, fm_spans files, fm_bytes head, size_t height,
                         size_t channels, fm_bytes out, fm_bytes done);

/* permutation.c */
void fm_mix_words(uint64_t *words, size_t count);
fm_status fm_permute(fm_ints positions, uint64_t length, uint64_t key);

/* crop.c */
typedef struct { fm_bytes bytes; int64_t height, width; } fm_images;
fm_status fm_crop_pixels(fm_images images, size_t pixel_size, fm_ints windows, fm_images out);

/* normalize.c */
fm_status fm_normalize_pixels(fm_bytes pixels, fm_bytes means, fm_bytes stds, size_t plane,
                              fm_bytes out);

/* pixels.c */
fm_status fm_scale_pixels(fm_bytes pixels, fm_bytes out);

#endif
