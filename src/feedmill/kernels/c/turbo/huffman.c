/* Huffman decoding is most of a photo's time, since even what lies outside the crop must be walked.
 *
 * This gives libjpeg the coefficients that its own decoder would, but faster. It removes
 * the stuffed bytes beforehand, finds up to two symbols with each look-up, has no branch that
 * depends on their values, and works out no values for blocks outside the crop. */
#include "huffman.h"

#include <stdlib.h>

/* The start of a struct in libjpeg's private jpegint.h, as it is from version 6b to turbo 3.2. */
struct jpeg_entropy_decoder {
    void (*start_pass)(j_decompress_ptr);
    boolean (*decode_mcu)(j_decompress_ptr, JBLOCKROW *);
};
enum { IS_KNOWN_VERSION = LIBJPEG_TURBO_VERSION_NUMBER < 3003000 };

enum {
    AC_BITS = 10, /* That one look-up sees. */
    DC_BITS = 8,
    LONGEST_CODE = 16,
    LAST = DCTSIZE2 - 1,
    END_OF_BLOCK = DCTSIZE2, /* As a step. */
    FEWEST_BYTES = 1024,     /* A shorter scan does not repay making the tables. */
    SLACK = D_MAX_BLOCKS_IN_MCU * DCTSIZE2 * 4 + 32 /* More than one MCU can read. */
};

/* One symbol or two. Each has a mask for the bits of its value, the bits up to that value's end,
 * and the step to its place in the block. Alone, the second has the same end, and no mask or step. */
typedef struct { uint16_t masks[2]; uint8_t ends[2], steps[2]; } entry;

typedef struct {
    entry entries[1 << AC_BITS]; /* All zero where the code is longer. */
    uint32_t limits[LONGEST_CODE + 1]; /* By length: the first code that is too large for it, */
    int32_t offsets[LONGEST_CODE + 1]; /* and what turns a code into its place in `symbols`. */
    uint8_t counts[LONGEST_CODE + 1], symbols[256];
} table;

/* At least 56 bits after a refill, from the highest down. */
typedef struct { uint64_t bits; size_t count; const uint8_t *next; } reader;

struct fm_huffman {
    table tables[2][NUM_HUFF_TBLS]; /* DC and AC. They are kept while files have the same. */
    const table *of_component[2][MAX_COMPS_IN_SCAN];
    unsigned predictions[MAX_COMPS_IN_SCAN];
    fm_bytes scan;
    const uint8_t *end;
    reader in;
    size_t column, first_column, last_column; /* Of MCUs. */
};

static const uint8_t ZIGZAG[DCTSIZE2] = {
    0,  1,  8,  16, 9,  2,  3,  10, 17, 24, 32, 25, 18, 11, 4,  5,  12, 19, 26, 33, 40, 48,
    41, 34, 27, 20, 13, 6,  7,  14, 21, 28, 35, 42, 49, 56, 57, 50, 43, 36, 29, 22, 15, 23,
    30, 37, 44, 51, 58, 59, 52, 45, 38, 31, 39, 46, 53, 60, 61, 54, 47, 55, 62, 63};

static entry entry_of(unsigned symbol, unsigned length) {
    unsigned size = symbol & 15, zeros = symbol >> 4;
    uint8_t end = (uint8_t)(length + size), step = (uint8_t)(size || zeros == 15 ? zeros + 1 : END_OF_BLOCK);
    return (entry){{(uint16_t)((1u << size) - 1), 0}, {end, end}, {step, 0}};
}

static bool make_table(table *t, const JHUFF_TBL *given, bool is_ac) {
    if (!given) return false;
    if (t->limits[LONGEST_CODE] && !memcmp(t->counts, given->bits, sizeof t->counts) &&
        !memcmp(t->symbols, given->huffval, sizeof t->symbols))
        return true;
    memset(t, 0, sizeof *t);
    memcpy(t->counts, given->bits, sizeof t->counts);
    memcpy(t->symbols, given->huffval, sizeof t->symbols);
    uint8_t lengths[1 << AC_BITS] = {0};
    unsigned width = is_ac ? AC_BITS : DC_BITS, code = 0, place = 0;
    for (unsigned length = 1; length <= LONGEST_CODE; length++, code *= 2) {
        if (code + t->counts[length] > 1u << length || place + t->counts[length] > 256) return false;
        t->offsets[length] = (int32_t)place - (int32_t)code;
        for (unsigned n = 0; n < t->counts[length]; n++, code++, place++) {
            if (length > width) continue;
            entry e = entry_of(t->symbols[place], length);
            for (unsigned i = code << (width - length); i < (code + 1) << (width - length); i++)
                t->entries[i] = e, lengths[i] = (uint8_t)length;
        }
        t->limits[length] = code;
    }
    for (unsigned i = 0; is_ac && i < 1 << AC_BITS; i++) {
        entry *e = &t->entries[i];
        unsigned rest = i << (e->ends[0] & 31) & ((1 << AC_BITS) - 1);
        if (!lengths[i] || e->steps[0] == END_OF_BLOCK || !lengths[rest] || e->ends[0] + lengths[rest] > AC_BITS)
            continue;
        const entry *second = &t->entries[rest];
        e->masks[1] = second->masks[0], e->steps[1] = second->steps[0];
        e->ends[1] = (uint8_t)(e->ends[0] + second->ends[0]);
    }
    return true;
}

FM_INLINE void refill(reader *in) {
    in->bits |= ((uint64_t)fm_load32_big(in->next) << 32 | fm_load32_big(in->next + 4)) >> in->count;
    in->next += (63 - in->count) >> 3;
    in->count |= 56;
}

FM_INLINE void consume(reader *in, unsigned count) { in->bits <<= count, in->count -= count; }

static void fail(j_decompress_ptr jpeg) { jpeg->err->error_exit((j_common_ptr)jpeg); }

static const entry *long_code(j_decompress_ptr jpeg, const table *t, uint64_t bits, unsigned length, entry *out) {
    for (; length <= LONGEST_CODE && bits >> (64 - length) >= t->limits[length]; length++) {}
    if (length > LONGEST_CODE) fail(jpeg);
    *out = entry_of(t->symbols[(int32_t)(bits >> (64 - length)) + t->offsets[length]], length);
    return out;
}

/* An entry takes at most 31 bits, so enough are left to look up the next while the refill loads. */
FM_INLINE const entry *look_up(j_decompress_ptr jpeg, reader *in, const table *t, unsigned width, entry *spare) {
    const entry *e = &t->entries[in->bits >> (64 - width)];
    refill(in);
    return e->ends[1] ? e : long_code(jpeg, t, in->bits, width + 1, spare);
}

/* The lower half of a size's values stands for negative ones. */
FM_INLINE JCOEF value_of(uint64_t bits, const entry *e, int which) {
    unsigned mask = e->masks[which], raw = (unsigned)(bits >> (64 - e->ends[which])) & mask;
    return (JCOEF)(raw - (mask & -(unsigned)(2 * raw < mask)));
}

/* `block` is NULL where only the block's end is to be found. */
FM_INLINE void decode_ac(j_decompress_ptr jpeg, reader *in, const table *t, JCOEF *block) {
    entry spare;
    const entry *e;
    size_t first, second = 0;
    for (;;) {
        e = look_up(jpeg, in, t, AC_BITS, &spare);
        first = second + e->steps[0], second = first + e->steps[1];
        if (second >= LAST) break;
        uint64_t bits = in->bits;
        consume(in, e->ends[1]);
        if (block) {
            JCOEF a = value_of(bits, e, 0), b = value_of(bits, e, 1);
            block[ZIGZAG[second]] = b, block[ZIGZAG[first]] = a;
        }
    }
    /* If the first symbol fills the block, the second is none. */
    bool has_two = first < LAST;
    if ((first > LAST && e->masks[0]) || (has_two && second > LAST && e->masks[1])) fail(jpeg);
    if (block && first <= LAST) block[ZIGZAG[first]] = value_of(in->bits, e, 0);
    if (block && has_two && second == LAST) block[LAST] = value_of(in->bits, e, 1);
    consume(in, e->ends[has_two]);
}

FM_INLINE boolean decode_blocks(j_decompress_ptr jpeg, JBLOCKROW *blocks) {
    fm_huffman *h = jpeg->client_data;
    if (h->column < h->first_column || h->column > h->last_column) blocks = NULL;
    if (++h->column == jpeg->MCUs_per_row) h->column = 0;
    reader in = h->in;
    for (int b = 0; b < jpeg->blocks_in_MCU; b++) {
        int component = jpeg->MCU_membership[b];
        entry spare;
        const entry *e = look_up(jpeg, &in, h->of_component[0][component], DC_BITS, &spare);
        h->predictions[component] += (unsigned)value_of(in.bits, e, 0);
        consume(&in, e->ends[0]);
        if (blocks) {
            blocks[b][0][0] = (JCOEF)h->predictions[component];
            decode_ac(jpeg, &in, h->of_component[1][component], blocks[b][0]);
        } else {
            decode_ac(jpeg, &in, h->of_component[1][component], NULL);
        }
    }
    if (in.next - in.count / 8 > h->end) fail(jpeg);
    h->in = in;
    return TRUE;
}

static boolean decode_mcu(j_decompress_ptr jpeg, JBLOCKROW *blocks) { return decode_blocks(jpeg, blocks); }

#ifdef FM_X86
__attribute__((target("bmi,bmi2,movbe")))
static boolean decode_mcu_bmi2(j_decompress_ptr jpeg, JBLOCKROW *blocks) { return decode_blocks(jpeg, blocks); }
#endif

/* Copies a scan without the zero after each 0xFF. NULL unless the file's end marker ends it. */
static uint8_t *unstuff(const uint8_t *scan, size_t size, uint8_t *out) {
    for (const uint8_t *last = scan + size - 1, *found; scan < last; scan = found + 2) {
        if (!(found = memchr(scan, 0xFF, (size_t)(last - scan)))) break;
        memcpy(out, scan, (size_t)(found + 1 - scan));
        out += found - scan;
        if (found[1]) return found[1] == JPEG_EOI ? out : NULL;
        out++;
    }
    return NULL;
}

bool fm_take_over_huffman(fm_huffman **state, j_decompress_ptr jpeg, size_t left, size_t width) {
    size_t size = jpeg->src->bytes_in_buffer;
    if (!IS_KNOWN_VERSION || size < FEWEST_BYTES || jpeg->arith_code || jpeg->restart_interval ||
        jpeg_has_multiple_scans(jpeg))
        return false;
    fm_huffman *h = *state ? *state : (*state = calloc(1, sizeof *h));
    if (!h || !fm_reserve(&h->scan, size + SLACK)) return false;
    for (int c = 0; c < jpeg->comps_in_scan; c++) {
        unsigned dc = (unsigned)jpeg->cur_comp_info[c]->dc_tbl_no, ac = (unsigned)jpeg->cur_comp_info[c]->ac_tbl_no;
        if (dc >= NUM_HUFF_TBLS || ac >= NUM_HUFF_TBLS ||
            !make_table(&h->tables[0][dc], jpeg->dc_huff_tbl_ptrs[dc], false) ||
            !make_table(&h->tables[1][ac], jpeg->ac_huff_tbl_ptrs[ac], true))
            return false;
        h->of_component[0][c] = &h->tables[0][dc], h->of_component[1][c] = &h->tables[1][ac];
        h->predictions[c] = 0;
    }
    uint8_t *end = unstuff(jpeg->src->next_input_byte, size, h->scan.data);
    if (!end) return false;
    h->end = memset(end, 0, SLACK);
    h->in = (reader){0, 0, h->scan.data};
    refill(&h->in);
    size_t blocks_across = jpeg->comps_in_scan == 1 ? 1 : (size_t)jpeg->max_h_samp_factor;
    size_t mcu_width = blocks_across * DCTSIZE / jpeg->scale_denom;
    h->column = 0, h->first_column = left / mcu_width, h->last_column = (left + width - 1) / mcu_width;
    jpeg->client_data = h;
    jpeg->entropy->decode_mcu = decode_mcu;
#ifdef FM_X86
    if (fm_cpu.avx2 && __builtin_cpu_supports("bmi2")) jpeg->entropy->decode_mcu = decode_mcu_bmi2;
#endif
    return true;
}

void fm_free_huffman(fm_huffman *state) {
    if (state) free(state->scan.data);
    free(state);
}
