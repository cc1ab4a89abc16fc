/* zlib streams of runs and literals in the fixed Huffman code of RFC 1951. See the twin. */
#include "kernels.h"

enum { LONGEST_RUN = 256, SHORTEST_MATCH = 3, END_OF_BLOCK = 256, FIRST_LENGTH = 257 };

typedef struct { fm_bytes out; size_t at; uint32_t bits, count; } writer;

/* It goes on counting where there is no more room. */
static inline void put(writer *w, uint32_t bits, uint32_t count) {
    w->bits |= bits << w->count;
    for (w->count += count; w->count >= 8; w->count -= 8, w->bits >>= 8, w->at++)
        if (w->at < w->out.size) w->out.data[w->at] = (uint8_t)w->bits;
}

static inline void put_symbol(writer *w, uint32_t symbol) {
    uint32_t count = symbol < 144 ? 8 : symbol < 256 ? 9 : symbol < 280 ? 7 : 8;
    uint32_t code = symbol < 144   ? symbol + 48
                    : symbol < 256 ? symbol + 256
                    : symbol < 280 ? symbol - 256
                                   : symbol - 88;
    /* A Huffman code goes highest bit first. */
    code = (code & 0x5555) << 1 | (code >> 1 & 0x5555);
    code = (code & 0x3333) << 2 | (code >> 2 & 0x3333);
    code = (code & 0x0F0F) << 4 | (code >> 4 & 0x0F0F);
    put(w, ((code & 0xFF) << 8 | code >> 8) >> (16 - count), count);
}

static inline void put_repeats(writer *w, uint32_t length) {
    uint32_t excess = length - SHORTEST_MATCH, extra = 0;
    while (excess >> extra >= 8) extra++;
    put_symbol(w, FIRST_LENGTH + 4 * extra + (excess >> extra));
    put(w, excess & ((1u << extra) - 1), extra + 5); /* Five zeros say that the distance is 1. */
}

static size_t deflate_row(fm_bytes row, fm_bytes out) {
    writer w = {out, 0, 0, 0};
    put(&w, 0x030178, 19); /* The zlib header, and that of a last block with the fixed code. */
    for (size_t at = 0, end; at < row.size && w.at <= out.size; at = end) {
        for (end = at + 1; end < row.size && end % LONGEST_RUN && row.data[end] == row.data[at];)
            end++;
        put_symbol(&w, row.data[at++]);
        if (end - at >= SHORTEST_MATCH) put_repeats(&w, (uint32_t)(end - at));
        else while (at < end) put_symbol(&w, row.data[at++]);
    }
    put_symbol(&w, END_OF_BLOCK);
    put(&w, 0, (8 - w.count) % 8);
    uint32_t checksum = fm_adler32(row);
    for (int shift = 24; shift >= 0; shift -= 8) put(&w, checksum >> shift & 0xFF, 8);
    return w.at <= out.size ? w.at : 0;
}

fm_status fm_deflate_runs(fm_bytes rows, fm_bytes out, fm_ints sizes) {
    if (!sizes.count || rows.size % sizes.count || out.size % sizes.count) return FM_OUT_OF_BOUNDS;
    size_t size = rows.size / sizes.count, room = out.size / sizes.count;
    for (size_t i = 0; i < sizes.count; i++)
        sizes.at[i] = (int64_t)deflate_row((fm_bytes){rows.data + i * size, size},
                                           (fm_bytes){out.data + i * room, room});
    return FM_OK;
}
