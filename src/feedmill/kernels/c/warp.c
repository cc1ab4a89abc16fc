/* Affine maps of images, by the nearest neighbour. */
#include "resample.h"

#include <stdlib.h>

enum { FRACTION_BITS = 16, SLACK = 4 };

static inline void warp(const uint8_t *restrict in, const int64_t shape[2], size_t pixel_size,
                        const int64_t steps[6], uint8_t *restrict out) {
    /* Unsigned, so that places before the image count as beyond it, and overflow is defined. */
    uint64_t height = (uint64_t)shape[0], width = (uint64_t)shape[1];
    uint64_t across = (uint64_t)steps[0], down = (uint64_t)steps[3];
    for (uint64_t line = 0; line < height; line++) {
        uint64_t x = (uint64_t)steps[1] * line + (uint64_t)steps[2];
        uint64_t y = (uint64_t)steps[4] * line + (uint64_t)steps[5];
        for (uint64_t left = width; left; left--, x += across, y += down, out += pixel_size) {
            uint64_t column = x >> FRACTION_BITS, row = y >> FRACTION_BITS;
            if (column >= width || row >= height) memset(out, 0, pixel_size);
            /* Four bytes move at once, and the next pixel overwrites the fourth. */
            else if (pixel_size == 3 && left > 1) memcpy(out, in + (row * width + column) * 3, 4);
            else memcpy(out, in + (row * width + column) * pixel_size, pixel_size);
        }
    }
}

fm_status fm_warp_images(fm_list images, fm_ints shapes, fm_ints steps) {
    if (!fm_have_shapes(images, shapes) || steps.count != 6 * images.count) return FM_OUT_OF_BOUNDS;
    fm_bytes copy = {0};
    for (size_t i = 0; i < images.count; i++) {
        fm_bytes image = images.at[i];
        const int64_t *shape = shapes.at + 3 * i, *own = steps.at + 6 * i;
        if (!fm_reserve(&copy, image.size + SLACK)) return FM_NO_MEMORY;
        memcpy(copy.data, image.data, image.size);
        if (shape[2] == 1) warp(copy.data, shape, 1, own, image.data);
        else if (shape[2] == 3) warp(copy.data, shape, 3, own, image.data);
        else warp(copy.data, shape, (size_t)shape[2], own, image.data);
    }
    free(copy.data);
    return FM_OK;
}
