/* What the segments at the start of a JPEG say. */
#include "kernels.h"

enum { APP1 = 0xE1, START_OF_SCAN = 0xDA, END_OF_IMAGE = 0xD9, ORIENTATION = 0x0112, SHORT = 3 };

static uint32_t number(const uint8_t *p, size_t size, bool is_little) {
    uint32_t value = 0;
    for (size_t i = 0; i < size; i++) value = value << 8 | p[is_little ? size - 1 - i : i];
    return value;
}

static bool exif_may_turn(const uint8_t *tiff, size_t size) {
    if (size < 8) return true;
    bool is_little = memcmp(tiff, "II*\0", 4) == 0;
    size_t at = number(tiff + 4, 4, is_little);
    if ((!is_little && memcmp(tiff, "MM\0*", 4)) || at > size - 2) return true;
    size_t count = number(tiff + at, 2, is_little);
    if (12 * count > size - at - 2) return true;
    for (const uint8_t *entry = tiff + at + 2; count--; entry += 12)
        if (number(entry, 2, is_little) == ORIENTATION &&
            (number(entry + 2, 2, is_little) != SHORT || number(entry + 4, 4, is_little) != 1 ||
             number(entry + 8, 2, is_little) > 1))
            return true;
    return false;
}

static bool xmp_may_turn(const uint8_t *text, size_t size) {
    static const char WORD[] = ":Orientation";
    enum { LENGTH = sizeof WORD - 1 };
    for (size_t at = 0; at + LENGTH + 3 <= size; at++) {
        if (text[at] != ':' || memcmp(text + at, WORD, LENGTH)) continue;
        const uint8_t *after = text + at + LENGTH;
        uint8_t digit = after[0] == '>' ? after[1] : memcmp(after, "=\"", 2) == 0 ? after[2] : 0;
        if (digit >= '2' && digit <= '8') return true;
    }
    return false;
}

static void read_header(const uint8_t *file, size_t size, int64_t *out) {
    memset(out, 0, FM_JPEG_FIELDS * sizeof *out);
    if (size < 3 || memcmp(file, "\xff\xd8\xff", 3)) return;
    bool has_frame = false;
    for (size_t at = 2; at + 10 <= size;) {
        uint8_t marker = file[at + 1];
        /* Decoders pass over stray bytes, and some markers have no length. */
        if (file[at] != 0xFF || marker <= 1 || marker == 0xFF || (marker >= 0xD0 && marker <= 0xD8)) {
            at++;
            continue;
        }
        if (marker == START_OF_SCAN || marker == END_OF_IMAGE) return;
        const uint8_t *body = file + at + 4;
        size_t length = number(file + at + 2, 2, false);
        if (marker >> 4 == 0xC && marker != 0xC4 && marker != 0xC8 && marker != 0xCC && !has_frame) {
            int64_t frame[3] = {number(body + 1, 2, false), number(body + 3, 2, false), body[5]};
            if (body[0] == 8 && frame[0] && frame[1]) memcpy(out, frame, sizeof frame);
            has_frame = true;
        } else if (marker == APP1 && length >= 8 && length <= size - at - 2) {
            out[3] |= memcmp(body, "Exif\0\0", 6) ? xmp_may_turn(body, length - 2)
                                                  : exif_may_turn(body + 6, length - 8);
        }
        at += 2 + length;
    }
}

fm_status fm_read_jpeg_headers(fm_list files, fm_ints out) {
    if (out.count != FM_JPEG_FIELDS * files.count) return FM_OUT_OF_BOUNDS;
    for (size_t i = 0; i < files.count; i++)
        read_header(files.at[i].data, files.at[i].size, out.at + FM_JPEG_FIELDS * i);
    return FM_OK;
}
