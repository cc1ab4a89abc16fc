/* zlib streams (RFC 1950 and 1951) of a known unpacked size. A library's bindings take the GIL
 * for each stream, which for small images costs more than the inflating. */
#include "kernels.h"

enum { LONGEST = 15, TABLE_BITS = 10, LITERALS = 288, DISTANCES = 32, END = 256, BAD = 511 };

/* A Huffman code. Short codes are looked up; the rare long ones are counted out. */
typedef struct {
    uint16_t table[1 << TABLE_BITS]; /* symbol << 4 | length, or 0 for a longer code. */
    uint16_t counts[LONGEST + 1], symbols[LITERALS];
    unsigned mask;
} code;
typedef struct { code literals, distances; } block_codes;
typedef struct { const uint8_t *data; uint64_t at, end; } bit_reader;

static block_codes fixed;
static uint16_t reversed[1 << TABLE_BITS];

/* At least 57 bits. The input's slack covers a reader that is one step past the end. */
static inline uint64_t peek(const bit_reader *in) {
    return fm_load64(in->data + (in->at >> 3)) >> (in->at & 7);
}

static inline unsigned take(bit_reader *in, uint64_t *bits, unsigned count) {
    unsigned value = (unsigned)*bits & ((1u << count) - 1);
    *bits >>= count;
    in->at += count;
    return value;
}

/* As in zlib, a code must be complete unless it has no symbol, or one of a single bit. */
static bool build(code *c, const uint8_t *lengths, unsigned count) {
    uint16_t used[LITERALS], next[LONGEST + 1];
    unsigned used_count = 0, longest = 0;
    int unused = 1;
    for (unsigned i = 0; i < count; i++) {
        used[used_count] = (uint16_t)i;
        used_count += lengths[i] != 0;
    }
    memset(c->counts, 0, sizeof c->counts);
    for (unsigned i = 0; i < used_count; i++) c->counts[lengths[used[i]]]++;
    for (unsigned length = 1, first = 0; length <= LONGEST; first += c->counts[length++]) {
        next[length] = (uint16_t)first;
        if ((unused = 2 * unused - c->counts[length]) < 0) return false;
        if (c->counts[length]) longest = length;
    }
    if (unused && longest > 1) return false;
    for (unsigned i = 0; i < used_count; i++) c->symbols[next[lengths[used[i]]]++] = used[i];

    /* Each further bit doubles the table, and then takes the codes of its length. */
    const uint16_t *symbol = c->symbols;
    unsigned size = 1, word = 0;
    c->table[0] = 0;
    for (unsigned length = 1; length <= longest && length <= TABLE_BITS; length++) {
        memcpy(c->table + size, c->table, size * sizeof *c->table);
        size *= 2, word *= 2;
        for (unsigned i = c->counts[length]; i; i--)
            c->table[reversed[word++ << (TABLE_BITS - length)]] = (uint16_t)(*symbol++ << 4 | length);
    }
    c->mask = size - 1;
    return true;
}

static unsigned long_entry(const code *c, uint64_t bits) {
    unsigned word = 0, first = 0;
    for (unsigned length = 1; length <= LONGEST; length++, bits >>= 1) {
        word = 2 * word + (bits & 1);
        if (word < c->counts[length]) return (unsigned)c->symbols[first + word] << 4 | length;
        word -= c->counts[length], first += c->counts[length];
    }
    return BAD << 4;
}

static inline unsigned take_symbol(bit_reader *in, uint64_t *bits, const code *c) {
    unsigned entry = c->table[*bits & c->mask];
    if (!entry) entry = long_entry(c, *bits);
    take(in, bits, entry & 15);
    return entry >> 4;
}

static bool read_codes(bit_reader *in, block_codes *codes) {
    static const uint8_t order[] = {16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15};
    uint8_t lengths[LITERALS + DISTANCES] = {0}, lengths_of_lengths[19] = {0};
    uint64_t bits = peek(in);
    unsigned literals = 257 + take(in, &bits, 5), total = literals + 1 + take(in, &bits, 5);
    unsigned given = 4 + take(in, &bits, 4);
    if (literals > 286 || total - literals > 30 || in->at > in->end) return false;
    bits = peek(in);
    for (unsigned i = 0; i < given; i++) lengths_of_lengths[order[i]] = (uint8_t)take(in, &bits, 3);
    if (!build(&codes->literals, lengths_of_lengths, 19)) return false;
    for (unsigned i = 0; i < total;) {
        if (in->at > in->end) return false;
        bits = peek(in);
        unsigned symbol = take_symbol(in, &bits, &codes->literals);
        if (symbol < 16) {
            lengths[i++] = (uint8_t)symbol;
            continue;
        }
        unsigned run = symbol == 18 ? 11 + take(in, &bits, 7) : 3 + take(in, &bits, 2 + (symbol == 17));
        if (symbol == BAD || run > total - i || (symbol == 16 && !i)) return false;
        if (symbol == 16) memset(lengths + i, lengths[i - 1], run);
        i += run;
    }
    return build(&codes->literals, lengths, literals) &&
           build(&codes->distances, lengths + literals, total - literals);
}

static inline void copy_match(uint8_t *to, size_t distance, size_t length) {
    const uint8_t *from = to - distance;
    if (distance >= 8) { /* Whole words may run on into the slack. */
        for (size_t i = 0; i < length; i += 8) memcpy(to + i, from + i, 8);
    } else if (distance == 1) {
        memset(to, *from, length);
    } else {
        for (size_t i = 0; i < length; i++) to[i] = from[i];
    }
}

static bool read_block(bit_reader *reader, const block_codes *codes, fm_bytes out, size_t *filled) {
    bit_reader in = *reader;
    for (size_t at = *filled; in.at <= in.end;) {
        uint64_t bits = peek(&in);
        unsigned symbol = take_symbol(&in, &bits, &codes->literals);
        if (symbol < END) {
            if (at == out.size) return false;
            out.data[at++] = (uint8_t)symbol;
            continue;
        }
        if (symbol == END) {
            *reader = in, *filled = at;
            return true;
        }
        if ((symbol -= END + 1) > 28) return false;
        unsigned extra = symbol < 4 || symbol == 28 ? 0 : symbol / 4 - 1;
        size_t length = symbol == 28 ? 255 : symbol < 4 ? symbol : (4 + symbol % 4) << extra;
        length += 3 + take(&in, &bits, extra);
        if ((symbol = take_symbol(&in, &bits, &codes->distances)) > 29) return false;
        extra = symbol < 2 ? 0 : symbol / 2 - 1;
        size_t distance = 1 + (symbol < 2 ? symbol : (2 + symbol % 2) << extra) + take(&in, &bits, extra);
        if (distance > at || length > out.size - at) return false;
        copy_match(out.data + at, distance, length);
        at += length;
    }
    return false;
}

static bool read_stored(bit_reader *in, fm_bytes out, size_t *filled) {
    in->at = (in->at + 7) / 8 * 8;
    uint64_t bits = peek(in);
    unsigned size = take(in, &bits, 16), complement = take(in, &bits, 16);
    if (size + complement != 0xFFFF || in->at + 8 * size > in->end || size > out.size - *filled)
        return false;
    memcpy(out.data + *filled, in->data + in->at / 8, size);
    in->at += 8 * size, *filled += size;
    return true;
}

uint32_t fm_adler32(fm_bytes bytes) {
    uint64_t low = 1, high = 0;
    for (size_t at = 0; at < bytes.size; at += 4096) {
        int16_t count = (int16_t)(bytes.size - at < 4096 ? bytes.size - at : 4096);
        int32_t sum = 0, weighted = 0; /* In this form the compiler can use vectors. */
        for (int16_t i = 0, weight = count; i < count; i++, weight--) {
            sum += bytes.data[at + (size_t)i];
            weighted += weight * bytes.data[at + (size_t)i];
        }
        high = (high + low * (uint64_t)count + (uint64_t)weighted) % 65521;
        low = (low + (uint64_t)sum) % 65521;
    }
    return (uint32_t)(high << 16 | low);
}

void fm_inflate_init(void) {
    uint8_t lengths[LITERALS];
    for (unsigned i = 1; i < 1 << TABLE_BITS; i++)
        reversed[i] = (uint16_t)(reversed[i / 2] / 2 | (i & 1) << (TABLE_BITS - 1));
    for (unsigned i = 0; i < LITERALS; i++) lengths[i] = i < 144 ? 8 : i < 256 ? 9 : i < 280 ? 7 : 8;
    build(&fixed.literals, lengths, LITERALS);
    memset(lengths, 5, DISTANCES);
    build(&fixed.distances, lengths, DISTANCES);
}

bool fm_inflate(fm_bytes stream, fm_bytes out) {
    if (stream.size < 6) return false;
    unsigned method = stream.data[0], flags = stream.data[1];
    if ((method & 0x8F) != 8 || flags & 0x20 || (method << 8 | flags) % 31) return false;
    bit_reader in = {stream.data, 16, 8 * (uint64_t)(stream.size - 4)};
    block_codes codes;
    size_t filled = 0;
    for (bool is_last = false; !is_last;) {
        uint64_t bits = peek(&in);
        is_last = take(&in, &bits, 1);
        unsigned kind = take(&in, &bits, 2);
        bool sound = kind == 0   ? read_stored(&in, out, &filled)
                     : kind == 1 ? read_block(&in, &fixed, out, &filled)
                                 : kind == 2 && read_codes(&in, &codes) && read_block(&in, &codes, out, &filled);
        if (!sound || in.at > in.end) return false;
    }
    return filled == out.size && fm_load32_big(stream.data + (in.at + 7) / 8) == fm_adler32(out);
}
