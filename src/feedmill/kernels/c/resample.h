/* The resampler in two steps, so that a decoder can learn which pixels it needs. */
#ifndef FEEDMILL_RESAMPLE_H
#define FEEDMILL_RESAMPLE_H

#include "kernels.h"

enum {
    FM_WEIGHT_BITS = 22, /* As in Pillow, whose results these are. */
    FM_LOW_BITS = 11,
    FM_GROUP = 4 /* Output pixels that the vector loops make at a time. */
};

/* Memory that grows, and serves one image after another. */
bool fm_reserve(fm_bytes *scratch, size_t size);

/* Along one axis: output `first + i` is a weighted sum of the inputs from `from + starts[i]` on. */
typedef struct {
    size_t first, count; /* The outputs that are not padding. */
    size_t from, to;     /* The inputs that they need. */
    bool is_copy;        /* Whether the outputs are just those inputs. */
    size_t taps;         /* Weights for each output: an even number, of which `used` count. */
    int32_t *starts, *used, *weights;
    int16_t *halves; /* For each two weights: both high parts, then both low parts. */
    fm_bytes memory;
} fm_weights;

/* Lines of pixels. Bytes between the lines may be read, but none from `end` on. */
typedef struct { uint8_t *data; size_t stride; const uint8_t *end; } fm_lines;

typedef struct {
    fm_weights rows, columns;
    bool rows_first, is_nearest;
    size_t channels;
    fm_lines out; /* Without its padding. */
    fm_bytes between;
} fm_resampler;

/* resample.c. A resampler starts zeroed. `source` begins at (rows.from, columns.from). */
fm_status fm_plan_resampling(fm_resampler *resampler, const int64_t size[2], size_t channels,
                             const fm_axis axes[2], fm_filter filter, fm_bytes out);
fm_status fm_resample(fm_resampler *resampler, fm_lines source);
void fm_free_resampler(fm_resampler *resampler);

/* convolve.c */
void fm_convolve_across(fm_lines in, size_t lines, size_t channels, const fm_weights *w, fm_lines out);
void fm_convolve_down(fm_lines in, size_t bytes, const fm_weights *w, fm_lines out);

/* turbo/decode.c */
fm_status fm_decode_jpegs(fm_list files, fm_ints frames, size_t channels, fm_bytes axes,
                          fm_filter filter, fm_list outs, fm_bytes done);

#endif
