/* A quicker entropy decoder for ordinary JPEGs, which takes the place of libjpeg's own. */
#ifndef FEEDMILL_HUFFMAN_H
#define FEEDMILL_HUFFMAN_H

#include "../resample.h"

#include <stdio.h>

#include <jpeglib.h>

typedef struct fm_huffman fm_huffman;

/* Call it after jpeg_crop_scanline, with the columns that it gave. Returns false, and changes
 * nothing, for a file that libjpeg must decode. `*state` starts as NULL and serves many files.
 * libjpeg's place in the file then stays behind, so jpeg_finish_decompress must not follow. */
bool fm_take_over_huffman(fm_huffman **state, j_decompress_ptr jpeg, size_t left, size_t width);
void fm_free_huffman(fm_huffman *state);

#endif
