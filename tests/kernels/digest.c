/* Runs the kernels on seeded data without Python, and prints a checksum of each result. */
#include <stdio.h>

#include "kernels.h"

enum { ROWS = 100, LENGTH = 90, COUNT = ROWS * LENGTH };
#define BYTES(array) ((fm_bytes){(uint8_t *)(array), sizeof(array)})
#define INTS(array) ((fm_ints){array, sizeof(array) / 8})
#define SHOW(status, array) printf(#array " %d %08x\n", status, fm_crc32c(0, (uint8_t *)array, sizeof array))

static uint64_t words[COUNT], decoded[COUNT];
static int64_t lists[ROWS + 1], starts[ROWS], sizes[ROWS], order[COUNT];
static uint8_t records[COUNT * 12];
static float scaled[COUNT], normalized[COUNT], means[] = {.5f, .4f, .3f}, stds[] = {.2f, .3f, .7f};

/* Shrinks and enlarges with each filter, in grey and in colour, flipped and padded. */
static void resample(void) {
    static uint8_t resampled[6][8][41 * 37 * 3];
    fm_status status = FM_OK;
    for (int kind = 0; kind < 6; kind++)
        for (int i = 0; i < 8; i++) {
            size_t channels = kind < 3 ? 1 : 3;
            int64_t size[2] = {140, 150};
            fm_axis axes[2] = {{i, 9 + 17 * i, i & 1, 0, 9 + 17 * i, 39, -1, 41, 0},
                               {3, 147 - 18 * i, 0, 0.25, 146.5 - 18 * i, 40, 2, 37, i & 2}};
            fm_bytes image = {(uint8_t *)words, 140 * 150 * channels};
            fm_bytes out = {resampled[kind][i], 41 * 37 * channels};
            status |= fm_resample_images((fm_list){&image, 1}, INTS(size), channels, BYTES(axes),
                                         (fm_filter)(kind % 3), (fm_list){&out, 1});
        }
    SHOW(status, resampled);
}

static void augment(void) {
    static uint8_t augmented[10][30 * 40 * 3];
    memcpy(augmented, words, sizeof augmented);
    fm_status status = FM_OK;
    for (int64_t kind = 0; kind < 10; kind++) {
        fm_bytes image = BYTES(augmented[kind]);
        int64_t shape[3] = {30, 40, 3}, steps[6] = {60000, 9000, -70000, -8000, 70000, 50000};
        double amount[1] = {kind == 7 ? 99.5 : 1.37};
        status |= fm_warp_images((fm_list){&image, 1}, INTS(shape), INTS(steps));
        status |= fm_adjust_colours((fm_list){&image, 1}, INTS(shape), (fm_ints){&kind, 1}, BYTES(amount));
    }
    SHOW(status, augmented);
}

static void run(void) {
    for (int i = 0; i < COUNT; i++) words[i] = (uint64_t)(order[i] = i);
    fm_mix_words(words, COUNT);
    fm_bytes pixels = {(uint8_t *)words, COUNT};
    fm_status status = fm_scale_pixels(pixels, BYTES(scaled));
    SHOW(status, scaled);
    status = fm_normalize_pixels(pixels, BYTES(means), BYTES(stds), 100, BYTES(normalized));
    SHOW(status, normalized);
    resample();
    augment();
    status = fm_permute(INTS(order), COUNT, 7);
    SHOW(status, order);

    for (int i = 0; i < COUNT; i++) words[i] >>= i / LENGTH % 64;
    for (int row = 0; row <= ROWS; row++) lists[row] = row * LENGTH;
    const uint8_t *key = (const uint8_t *)"key";
    fm_column column = {key, 3, FM_INT64, BYTES(words), {0}, INTS(lists), {0}};
    status = fm_encode_examples(&column, 1, BYTES(records), INTS(starts));
    SHOW(status, records);
    size_t offset = (size_t)starts[0];
    fm_spans payloads = {starts, sizes, ROWS};
    fm_frame_records(BYTES(records), &offset, payloads);
    SHOW(fm_check_records(BYTES(records), payloads).status, sizes);
    fm_slot slot = {key, 3, false, FM_INT64, LENGTH, BYTES(decoded)};
    status = fm_decode_examples(BYTES(records), payloads, &slot, 1, true).status;
    SHOW(status || memcmp(words, decoded, sizeof words), decoded);
}

int main(int count, char **arguments) {
    fm_crc32c_init();
    fm_detect_cpu(count > 1 && strcmp(arguments[1], "features") == 0);
    fprintf(stderr, "%s", fm_cpu.crc && fm_cpu.neon ? "hardware" : "portable");
    run();
    return 0;
}
