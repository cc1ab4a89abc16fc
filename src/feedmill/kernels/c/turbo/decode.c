/* Decoding only those rows and columns of a JPEG that the resampler needs, with libjpeg-turbo. */
#include "huffman.h"

#include <setjmp.h>
#include <stdlib.h>

#if !defined(LIBJPEG_TURBO_VERSION_NUMBER) || LIBJPEG_TURBO_VERSION_NUMBER < 2001000
#error "Cropped decoding needs libjpeg-turbo 2.1 or later; simplejpeg or Pillow decodes without it."
#endif

enum {
    /* Colour is interpolated from its neighbours, so a crop's outer columns would differ from the
     * whole image's. So would those of a very narrow crop, which is not interpolated at all. */
    SPARE_COLUMNS = 2,
    FEWEST_COLUMNS = 16,
    LINES_PER_CALL = 16,
    SLACK = 256 /* Lets the resampler use vectors on the last lines too. */
};

typedef struct {
    struct jpeg_error_mgr errors;
    jmp_buf escape;
    struct jpeg_decompress_struct jpeg;
    fm_resampler resampler;
    fm_bytes pixels;
    fm_huffman *huffman;
} decoder;

static void give_up(j_common_ptr jpeg) { longjmp(((decoder *)jpeg->err)->escape, 1); }

static void on_message(j_common_ptr jpeg, int level) {
    if (level < 0) give_up(jpeg); /* A warning: the file has a flaw. */
}

/* Decoding stops at the crop's last row, and so would not notice that the file is cut short. */
static bool has_end_marker(const uint8_t *scan, size_t size) {
    if (size < 2) return false;
    const uint8_t *last = scan + size - 1;
    if (last[-1] == 0xFF && last[0] == JPEG_EOI) return true;
    for (; (scan = memchr(scan, 0xFF, (size_t)(last - scan))); scan++)
        if (scan[1] == JPEG_EOI) return true;
    return false;
}

static void read_lines(j_decompress_ptr jpeg, size_t count, fm_lines to) {
    for (size_t done = 0; done < count;) {
        JSAMPROW lines[LINES_PER_CALL];
        JDIMENSION wanted = 0;
        for (; wanted < LINES_PER_CALL && done + wanted < count; wanted++)
            lines[wanted] = to.data + (done + wanted) * to.stride;
        JDIMENSION got = jpeg_read_scanlines(jpeg, lines, wanted);
        if (!got) give_up((j_common_ptr)jpeg);
        done += got;
    }
    if (jpeg->output_scanline == jpeg->output_height && !jpeg->client_data) jpeg_finish_decompress(jpeg);
}

static bool decode(decoder *d, fm_bytes file, const int64_t frame[3], const int64_t scaled[2]) {
    j_decompress_ptr jpeg = &d->jpeg;
    fm_resampler *r = &d->resampler;
    jpeg_mem_src(jpeg, file.data, (unsigned long)file.size);
    jpeg_read_header(jpeg, TRUE);
    if (jpeg->image_height != frame[0] || jpeg->image_width != frame[1] ||
        !has_end_marker(jpeg->src->next_input_byte, jpeg->src->bytes_in_buffer))
        return false;
    jpeg->out_color_space = r->channels == 1 ? JCS_GRAYSCALE : JCS_EXT_RGB;
    jpeg->scale_num = 1, jpeg->scale_denom = (unsigned)frame[2];
    jpeg_start_decompress(jpeg);
    if (jpeg->output_height != scaled[0] || jpeg->output_width != scaled[1]) return false;

    size_t margin = r->columns.to - r->columns.from < FEWEST_COLUMNS ? FEWEST_COLUMNS : SPARE_COLUMNS;
    size_t right = r->columns.to + margin, lines = r->rows.to - r->rows.from;
    JDIMENSION left = (JDIMENSION)(r->columns.from > margin ? r->columns.from - margin : 0);
    JDIMENSION width = (right < jpeg->output_width ? (JDIMENSION)right : jpeg->output_width) - left;
    /* The blocks of an unfinished progressive file are smoothed with neighbours farther away. */
    if (jpeg->progressive_mode) left = 0, width = jpeg->output_width;
    jpeg_crop_scanline(jpeg, &left, &width);
    fm_take_over_huffman(&d->huffman, jpeg, left, width);
    if (r->rows.from) jpeg_skip_scanlines(jpeg, (JDIMENSION)r->rows.from);

    if (r->rows.is_copy && r->columns.is_copy && width == r->columns.count) {
        read_lines(jpeg, lines, r->out);
        return true;
    }
    size_t stride = (width * r->channels + 31) / 32 * 32;
    if (!fm_reserve(&d->pixels, lines * stride + SLACK)) return false;
    fm_lines pixels = {d->pixels.data, stride, d->pixels.data + d->pixels.size};
    read_lines(jpeg, lines, pixels);
    pixels.data += (r->columns.from - left) * r->channels;
    return fm_resample(r, pixels) == FM_OK;
}

/* Each file gets a new decompressor: an old one would lend its tables to a file that lacks them. */
static bool try_to_decode(decoder *d, fm_bytes file, const int64_t frame[3], const int64_t scaled[2]) {
    volatile bool is_done = false;
    d->jpeg.client_data = NULL; /* Until huffman.c takes over. */
    d->jpeg.err = jpeg_std_error(&d->errors);
    d->errors.error_exit = give_up, d->errors.emit_message = on_message;
    if (!setjmp(d->escape)) {
        jpeg_create_decompress(&d->jpeg);
        is_done = decode(d, file, frame, scaled);
    }
    jpeg_destroy_decompress(&d->jpeg);
    return is_done;
}

fm_status fm_decode_jpegs(fm_list files, fm_ints frames, size_t channels, fm_bytes axes,
                          fm_filter filter, fm_list outs, fm_bytes done) {
    if (frames.count != 3 * files.count || outs.count != files.count || done.size != files.count ||
        axes.size != 2 * files.count * sizeof(fm_axis))
        return FM_OUT_OF_BOUNDS;
    for (size_t i = 0; i < frames.count; i++)
        if (frames.at[i] < 1 || (i % 3 == 2 ? 8 % frames.at[i] : frames.at[i] > UINT16_MAX)) return FM_OUT_OF_BOUNDS;
    decoder d = {0};
    fm_status status = FM_OK;
    for (size_t i = 0; i < files.count && status == FM_OK; i++) {
        const int64_t *frame = frames.at + 3 * i;
        int64_t scaled[2] = {(frame[0] - 1) / frame[2] + 1, (frame[1] - 1) / frame[2] + 1};
        const fm_axis *own = (fm_axis *)axes.data + 2 * i;
        status = fm_plan_resampling(&d.resampler, scaled, channels, own, filter, outs.at[i]);
        done.data[i] = status == FM_OK && d.resampler.rows.count &&
                       try_to_decode(&d, files.at[i], frame, scaled);
    }
    fm_free_resampler(&d.resampler);
    fm_free_huffman(d.huffman);
    free(d.pixels.data);
    return status;
}
