/* Sorting paths so that 2.png comes before 10.png. */
#include <stdlib.h>

#include "kernels.h"

enum { LONGEST_NUMBER = 64 };

typedef struct { const uint8_t *key, *path; size_t key_size; int64_t index; } entry;

static bool is_digit(uint8_t byte) { return byte >= '0' && byte <= '9'; }

/* A number becomes 0, its length and its digits less leading zeros. A slash becomes 1, and other
 * bytes are raised by one, which UTF-8 has room for. So a key is at most three times as long. */
static uint8_t *write_key(const uint8_t *path, uint8_t *out) {
    while (*path) {
        if (!is_digit(*path)) {
            *out++ = *path == '/' ? 1 : *path == 255 ? 255 : (uint8_t)(*path + 1);
            path++;
            continue;
        }
        const uint8_t *stop = path;
        while (is_digit(*stop) && stop - path < LONGEST_NUMBER) stop++;
        while (path < stop && *path == '0') path++;
        *out++ = 0;
        *out++ = (uint8_t)(stop - path);
        while (path < stop) *out++ = *path++;
    }
    return out;
}

static int compare(const void *left, const void *right) {
    const entry *a = left, *b = right;
    int order = memcmp(a->key, b->key, a->key_size < b->key_size ? a->key_size : b->key_size);
    if (!order) order = (a->key_size > b->key_size) - (a->key_size < b->key_size);
    if (!order) order = strcmp((const char *)a->path, (const char *)b->path);
    return order ? order : (a->index > b->index) - (a->index < b->index);
}

fm_status fm_order_paths(fm_bytes paths, fm_ints order) {
    size_t count = 0;
    for (size_t i = 0; i < paths.size; i++) count += !paths.data[i];
    if (count != order.count || (paths.size && paths.data[paths.size - 1])) return FM_OUT_OF_BOUNDS;
    entry *entries = calloc(count + 1, sizeof *entries);
    uint8_t *keys = calloc(paths.size + 1, 3), *key = keys;
    fm_status status = entries && keys ? FM_OK : FM_NO_MEMORY;
    if (status == FM_OK) {
        const uint8_t *path = paths.data;
        for (size_t i = 0; i < count; i++) {
            uint8_t *next = write_key(path, key);
            entries[i] = (entry){key, path, (size_t)(next - key), (int64_t)i};
            key = next;
            path += strlen((const char *)path) + 1;
        }
        qsort(entries, count, sizeof *entries, compare);
        for (size_t i = 0; i < count; i++) order.at[i] = entries[i].index;
    }
    free(entries);
    free(keys);
    return status;
}
