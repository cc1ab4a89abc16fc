/* Cutting, resampling, padding and flipping images in one go.
 *
 * Each axis becomes a table of weights, which also expresses its cuts and flips. The arithmetic and
 * the order of the two passes are those of Pillow 13, so that the bytes are too. */
#include "resample.h"

#include <stdlib.h>

bool fm_reserve(fm_bytes *scratch, size_t size) {
    if (size <= scratch->size) return true;
    free(scratch->data);
    scratch->data = malloc(size + size / 2);
    scratch->size = scratch->data ? size + size / 2 : 0;
    return scratch->data != NULL;
}

static int64_t clamp(int64_t value, int64_t lowest, int64_t highest) {
    return value < lowest ? lowest : value > highest ? highest : value;
}

static bool within(double value, double lowest, double highest) {
    return value >= lowest && value <= highest;
}

static bool is_sound(const fm_axis *a, int64_t side) {
    return side <= INT32_MAX && within(a->start, 0, (double)side) &&
           within(a->length, 1, (double)side - a->start) && within(a->low, 0, a->length) &&
           within(a->high, a->low, a->length) && within(a->size, 1, INT32_MAX) &&
           within(a->offset, -INT32_MAX, INT32_MAX) && within(a->extent, 1, INT32_MAX);
}

static inline double filter_at(fm_filter filter, double x) {
    if (x < 0) x = -x;
    if (filter == FM_BILINEAR) return x < 1 ? 1 - x : 0;
    /* Keys' cubic, with a = -1/2. */
    return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

/* How an axis is sampled: output i lies about the input `origin + (i + 1/2) * step`. */
typedef struct { double origin, step, stretch, reach; int64_t length; } sampling;

static inline double centre_of(const sampling *s, int64_t i, int64_t *start, int64_t *stop) {
    double centre = s->origin + ((double)i + 0.5) * s->step;
    *start = clamp((int64_t)(centre - s->reach + 0.5), 0, s->length - 1);
    *stop = clamp((int64_t)(centre + s->reach + 0.5), *start + 1, s->length);
    return centre;
}

static inline void smooth(const sampling *s, fm_filter filter, double centre, int64_t start,
                          int64_t used, double *restrict exact, int32_t *restrict weights) {
    double total = 0, shrink = 1 / s->stretch;
    for (int64_t k = 0; k < used; k++)
        total += exact[k] = filter_at(filter, ((double)(start + k) - centre + 0.5) * shrink);
    for (int64_t k = 0; k < used && total > 0; k++) {
        double weight = exact[k] / total * (1 << FM_WEIGHT_BITS);
        weights[k] = (int32_t)(weight < 0 ? weight - 0.5 : weight + 0.5);
    }
}

static void reverse(int32_t *values, int64_t count) {
    for (int64_t a = 0, b = count - 1; a < b; a++, b--) {
        int32_t value = values[a];
        values[a] = values[b], values[b] = value;
    }
}

/* Zeroed tables for a whole number of groups. Returns room for one output's exact weights. */
static double *make_tables(fm_weights *w) {
    size_t outputs = w->count + FM_GROUP, weights = outputs * w->taps;
    size_t size = 8 * w->taps + 8 * outputs + 8 * weights;
    if (!fm_reserve(&w->memory, size)) return NULL;
    double *exact = memset(w->memory.data, 0, size);
    w->starts = (int32_t *)(exact + w->taps);
    w->used = w->starts + outputs;
    w->weights = w->used + outputs;
    w->halves = (int16_t *)(w->weights + weights);
    return exact;
}

static bool plan_axis(fm_weights *w, const fm_axis *a, fm_filter filter) {
    int64_t size = (int64_t)a->size, offset = (int64_t)a->offset, extent = (int64_t)a->extent;
    int64_t first = clamp(offset, 0, size), last = clamp(offset + extent, first, size), start, stop;
    w->count = (size_t)(last - first);
    if (!w->count) return true;
    w->first = (size_t)(a->flips_result ? offset + extent - last : first - offset);

    float low = (float)a->low, high = (float)a->high; /* Pillow's precision. */
    sampling s = {low, (double)(high - low) / (double)size, 1, 0, (int64_t)a->length};
    bool keeps_scale = s.length == size && a->low == 0 && a->high == a->length;
    if (keeps_scale) filter = FM_NEAREST, s.step = 1;
    w->is_copy = keeps_scale && !a->flips_part == !a->flips_result;
    if (w->is_copy) {
        w->from = (size_t)((int64_t)a->start + (a->flips_part ? size - last : first));
        w->to = w->from + w->count;
        return true;
    }
    s.stretch = s.step > 1 ? s.step : 1;
    s.reach = s.stretch * (filter == FM_BICUBIC ? 2 : 1);
    w->taps = 2;
    for (int64_t i = first; i < last && filter != FM_NEAREST; i++) {
        centre_of(&s, i, &start, &stop);
        if ((size_t)(stop - start) > w->taps) w->taps = (size_t)(stop - start + 1) / 2 * 2;
    }
    double *exact = make_tables(w);
    if (!exact) return false;

    /* Pillow finds the nearest pixel by adding up steps, and the rounding shows. */
    double nearest = s.origin + s.step * 0.5;
    for (int64_t i = 0; i < first && filter == FM_NEAREST; i++) nearest += s.step;
    int64_t from = INT64_MAX, to = 0;
    for (int64_t i = first; i < last; i++, nearest += s.step) {
        size_t place = (size_t)(a->flips_result ? last - 1 - i : i - first);
        int32_t *weights = w->weights + place * w->taps;
        if (filter == FM_NEAREST) {
            start = clamp((int64_t)nearest, 0, s.length - 1), stop = start + 1;
            weights[0] = 1 << FM_WEIGHT_BITS;
        } else {
            double centre = centre_of(&s, i, &start, &stop);
            smooth(&s, filter, centre, start, stop - start, exact, weights);
        }
        int64_t used = stop - start;
        if (a->flips_part) start = s.length - stop, reverse(weights, used);
        w->starts[place] = (int32_t)start, w->used[place] = (int32_t)used;
        if (start < from) from = start;
        if (start + used > to) to = start + used;
    }
    for (size_t i = 0; i < w->count; i++) w->starts[i] -= (int32_t)from;
    for (size_t k = 0; k < w->count * w->taps; k++) {
        w->halves[2 * k - k % 2] = (int16_t)(w->weights[k] >> FM_LOW_BITS);
        w->halves[2 * k - k % 2 + 2] = (int16_t)(w->weights[k] & ((1 << FM_LOW_BITS) - 1));
    }
    w->from = (size_t)((int64_t)a->start + from), w->to = (size_t)((int64_t)a->start + to);
    return true;
}

fm_status fm_plan_resampling(fm_resampler *r, const int64_t size[2], size_t channels,
                             const fm_axis axes[2], fm_filter filter, fm_bytes out) {
    r->is_nearest = filter == FM_NEAREST;
    bool has_loops = r->is_nearest ? channels - 1 < INT32_MAX : channels == 1 || channels == 3;
    if (!has_loops || filter > FM_BICUBIC || !is_sound(&axes[0], size[0]) || !is_sound(&axes[1], size[1]))
        return FM_OUT_OF_BOUNDS;
    size_t height = (size_t)axes[0].extent, width = (size_t)axes[1].extent;
    if (out.size % channels || out.size / channels != (uint64_t)height * width) return FM_OUT_OF_BOUNDS;
    if (!plan_axis(&r->rows, &axes[0], filter) || !plan_axis(&r->columns, &axes[1], filter))
        return FM_NO_MEMORY;
    if (r->rows.count < height || r->columns.count < width) memset(out.data, 0, out.size);
    if (!r->rows.count || !r->columns.count) { /* Nothing but padding. */
        r->rows.count = 0;
        return FM_OK;
    }
    double lost_rows = axes[0].length - axes[0].size, lost_columns = axes[1].length - axes[1].size;
    r->rows_first = lost_rows > 0 && lost_rows > 2 * lost_columns;
    r->channels = channels;
    uint8_t *corner = out.data + (r->rows.first * width + r->columns.first) * channels;
    r->out = (fm_lines){corner, width * channels, out.data + out.size};
    return FM_OK;
}

static inline void pick(const uint8_t *in, size_t pixel_size, const fm_weights *w, uint8_t *restrict out) {
    const int32_t *starts = w->starts;
    for (size_t x = 0, count = w->count; x < count; x++)
        memcpy(out + x * pixel_size, in + (size_t)starts[x] * pixel_size, pixel_size);
}

/* With no arithmetic, so that pixels of any type stay exact. */
static void pick_lines(const fm_resampler *r, fm_lines source) {
    for (size_t y = 0; y < r->rows.count; y++) {
        const uint8_t *in = source.data + (r->rows.is_copy ? y : (size_t)r->rows.starts[y]) * source.stride;
        uint8_t *out = r->out.data + y * r->out.stride;
        if (r->columns.is_copy) memcpy(out, in, r->columns.count * r->channels);
        else if (r->channels == 1) pick(in, 1, &r->columns, out);
        else if (r->channels == 3) pick(in, 3, &r->columns, out);
        else if (r->channels == 4) pick(in, 4, &r->columns, out);
        else pick(in, r->channels, &r->columns, out);
    }
}

fm_status fm_resample(fm_resampler *r, fm_lines source) {
    const fm_weights *rows = &r->rows, *columns = &r->columns;
    size_t lines = rows->to - rows->from, bytes = (columns->to - columns->from) * r->channels;
    size_t out_bytes = columns->count * r->channels;
    if (r->is_nearest || (rows->is_copy && columns->is_copy)) {
        pick_lines(r, source);
    } else if (rows->is_copy) {
        fm_convolve_across(source, lines, r->channels, columns, r->out);
    } else if (columns->is_copy) {
        fm_convolve_down(source, bytes, rows, r->out);
    } else {
        size_t stride = r->rows_first ? bytes : out_bytes;
        if (!fm_reserve(&r->between, stride * (r->rows_first ? rows->count : lines)))
            return FM_NO_MEMORY;
        fm_lines between = {r->between.data, stride, r->between.data + r->between.size};
        if (r->rows_first) {
            fm_convolve_down(source, bytes, rows, between);
            fm_convolve_across(between, rows->count, r->channels, columns, r->out);
        } else {
            fm_convolve_across(source, lines, r->channels, columns, between);
            fm_convolve_down(between, out_bytes, rows, r->out);
        }
    }
    return FM_OK;
}

void fm_free_resampler(fm_resampler *r) {
    free(r->rows.memory.data), free(r->columns.memory.data), free(r->between.data);
}

fm_status fm_resample_images(fm_list images, fm_ints sizes, size_t channels, fm_bytes axes,
                             fm_filter filter, fm_list outs) {
    if (sizes.count != 2 * images.count || outs.count != images.count ||
        axes.size != 2 * images.count * sizeof(fm_axis))
        return FM_OUT_OF_BOUNDS;
    fm_resampler r = {0};
    fm_status status = FM_OK;
    for (size_t i = 0; i < images.count && status == FM_OK; i++) {
        const int64_t *size = sizes.at + 2 * i;
        fm_bytes image = images.at[i];
        status = fm_plan_resampling(&r, size, channels, (fm_axis *)axes.data + 2 * i, filter, outs.at[i]);
        if (status != FM_OK || !r.rows.count) continue;
        size_t stride = (size_t)size[1] * channels;
        size_t corner = r.rows.from * stride + r.columns.from * channels;
        status = image.size % stride || image.size / stride != (size_t)size[0]
                     ? FM_OUT_OF_BOUNDS
                     : fm_resample(&r, (fm_lines){image.data + corner, stride, image.data + image.size});
    }
    fm_free_resampler(&r);
    return status;
}
