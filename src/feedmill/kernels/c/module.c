/* The Python binding: it borrows buffers, releases the GIL and calls a kernel. */
#include "binding.h"

static PyObject *status_and_index(fm_result result) {
    return raised(result.status) ? NULL : Py_BuildValue("in", result.status, result.index);
}

BINDING(use_cpu_features) {
    int enabled;
    if (!PyArg_ParseTuple(args, "p", &enabled)) return NULL;
    fm_detect_cpu(enabled);
    return Py_BuildValue("{sisisi}", "crc", fm_cpu.crc, "avx2", fm_cpu.avx2, "neon", fm_cpu.neon);
}

BINDING(crc32c) {
    Py_buffer v[1];
    unsigned int crc = 0;
    if (!PyArg_ParseTuple(args, "y*|I", &v[0], &crc)) return NULL;
    if (v[0].len < 16384) { /* Taking the GIL back would cost more than the checksum. */
        crc = fm_crc32c(crc, v[0].buf, (size_t)v[0].len);
    } else {
        WITHOUT_GIL(crc = fm_crc32c(crc, v[0].buf, (size_t)v[0].len));
    }
    RELEASE(v);
    return PyLong_FromUnsignedLong(crc);
}

BINDING(frame_records) {
    Py_buffer v[3];
    size_t offset;
    fm_result r;
    if (!PyArg_ParseTuple(args, "y*nw*w*", &v[0], &offset, &v[1], &v[2])) return NULL;
    WITHOUT_GIL(r = fm_frame_records(as_bytes(v[0]), &offset, as_spans(v[1], v[2])));
    RELEASE(v);
    return raised(r.status) ? NULL : Py_BuildValue("inn", r.status, r.index, offset);
}

BINDING(check_records) {
    Py_buffer v[3];
    fm_result r;
    if (!PyArg_ParseTuple(args, "y*y*y*", &v[0], &v[1], &v[2])) return NULL;
    WITHOUT_GIL(r = fm_check_records(as_bytes(v[0]), as_spans(v[1], v[2])));
    RELEASE(v);
    return status_and_index(r);
}

BINDING(find_header) {
    Py_buffer v[1];
    size_t offset;
    int64_t found;
    if (!PyArg_ParseTuple(args, "y*n", &v[0], &offset)) return NULL;
    WITHOUT_GIL(found = fm_find_header(as_bytes(v[0]), offset));
    RELEASE(v);
    return PyLong_FromLongLong(found);
}

BINDING(read_ranges) {
    Py_buffer v[5];
    int os_error = 0;
    fm_result r;
    if (!PyArg_ParseTuple(args, "y*y*y*w*y*", &v[0], &v[1], &v[2], &v[3], &v[4])) return NULL;
    WITHOUT_GIL(r = fm_read_ranges(as_ints(v[0]), as_spans(v[1], v[2]), as_bytes(v[3]),
                                   as_ints(v[4]), &os_error));
    RELEASE(v);
    return raised(r.status) ? NULL : Py_BuildValue("ini", r.status, r.index, os_error);
}

BINDING(copy_ranges) {
    Py_buffer v[5];
    fm_status status;
    if (!PyArg_ParseTuple(args, "y*y*y*w*y*", &v[0], &v[1], &v[2], &v[3], &v[4])) return NULL;
    WITHOUT_GIL(status = fm_copy_ranges(as_bytes(v[0]), as_spans(v[1], v[2]), as_bytes(v[3]),
                                        as_ints(v[4])));
    RELEASE(v);
    return nothing(status);
}

BINDING(gather_rows) {
    Py_buffer v[3];
    size_t row_size;
    fm_status status;
    if (!PyArg_ParseTuple(args, "y*ny*w*", &v[0], &row_size, &v[1], &v[2])) return NULL;
    WITHOUT_GIL_IF(v[2].len > 32768,
                   status = fm_gather_rows(as_bytes(v[0]), row_size, as_ints(v[1]), as_bytes(v[2])));
    RELEASE(v);
    return nothing(status);
}

/* A list of unfilled bytes objects, whose contents `contents` points to until it is freed. */
static PyObject *blank_bytes(const int64_t *sizes, size_t step, size_t count, fm_list *contents) {
    *contents = (fm_list){PyMem_Calloc(count + 1, sizeof(fm_bytes)), count};
    PyObject *list = contents->at ? PyList_New((Py_ssize_t)count) : PyErr_NoMemory();
    for (size_t i = 0; list && i < count; i++) {
        int64_t size = sizes[i * step];
        PyObject *item = size < 0 ? nothing(FM_OUT_OF_BOUNDS) : PyBytes_FromStringAndSize(NULL, (Py_ssize_t)size);
        if (!item) {
            Py_CLEAR(list);
            break;
        }
        contents->at[i] = (fm_bytes){(uint8_t *)PyBytes_AsString(item), (size_t)size};
        PyList_SetItem(list, (Py_ssize_t)i, item);
    }
    return list;
}

static void copy_slices(const uint8_t *buffer, const int64_t *starts, fm_list to) {
    for (size_t i = 0; i < to.count; i++) memcpy(to.at[i].data, buffer + starts[i], to.at[i].size);
}

BINDING(slice_bytes) {
    Py_buffer v[3];
    if (!PyArg_ParseTuple(args, "y*y*y*", &v[0], &v[1], &v[2])) return NULL;
    fm_spans ranges = as_spans(v[1], v[2]);
    size_t sound = 0, total = 0;
    while (sound < ranges.count && fm_inside(ranges.starts[sound], ranges.sizes[sound], (size_t)v[0].len))
        total += (size_t)ranges.sizes[sound++];
    fm_list slices = {0};
    PyObject *list = sound < ranges.count ? nothing(FM_OUT_OF_BOUNDS)
                                          : blank_bytes(ranges.sizes, 1, ranges.count, &slices);
    if (list) { WITHOUT_GIL_IF(total > 1 << 20, copy_slices(v[0].buf, ranges.starts, slices)); }
    PyMem_Free(slices.at);
    RELEASE(v);
    return list;
}

/* In place of the format "y#", which fails on Python 3.11 if built with the headers of 3.13. */
static const uint8_t *content_of(PyObject *bytes, size_t *size) {
    *size = (size_t)PyBytes_Size(bytes);
    return (const uint8_t *)PyBytes_AsString(bytes);
}

static bool is_kind(int kind, fm_kind lowest) {
    return (kind >= (int)lowest && kind <= FM_INT64) || !raised(FM_OUT_OF_BOUNDS);
}

/* `table` is a tuple of tuples, so the keys outlive the call whatever other threads do. */
BINDING(decode_examples) {
    Py_buffer v[3];
    PyObject *table, *answer = NULL;
    int strict;
    if (!PyArg_ParseTuple(args, "y*y*y*O!p", &v[0], &v[1], &v[2], &PyTuple_Type, &table, &strict))
        return NULL;
    size_t count = (size_t)PyTuple_Size(table), parsed = 0;
    fm_slot *slots = PyMem_Calloc(count + 1, sizeof *slots);
    Py_buffer *outs = PyMem_Calloc(count + 1, sizeof *outs);
    bool sound = (slots && outs) || !raised(FM_NO_MEMORY);
    while (sound && parsed < count) {
        fm_slot *slot = &slots[parsed];
        int is_sequence, kind;
        PyObject *key;
        sound = PyArg_ParseTuple(PyTuple_GetItem(table, (Py_ssize_t)parsed), "Spinw*", &key,
                                 &is_sequence, &kind, &slot->count, &outs[parsed]);
        if (!sound) break;
        slot->key = content_of(key, &slot->key_size);
        slot->is_sequence = is_sequence;
        slot->kind = (fm_kind)kind;
        slot->out = as_bytes(outs[parsed++]);
        sound = is_kind(kind, FM_MISSING);
    }
    if (sound) {
        fm_result r;
        WITHOUT_GIL(r = fm_decode_examples(as_bytes(v[0]), as_spans(v[1], v[2]), slots, count, strict));
        answer = status_and_index(r);
    }
    release(outs, parsed);
    PyMem_Free(outs);
    PyMem_Free(slots);
    RELEASE(v);
    return answer;
}

static PyObject *over_cells(PyObject *args,
                            fm_status (*kernel)(fm_bytes, const fm_cell *, size_t, fm_bytes)) {
    Py_buffer v[3];
    fm_status status;
    if (!PyArg_ParseTuple(args, "y*y*w*", &v[0], &v[1], &v[2])) return NULL;
    size_t count = (size_t)v[1].len / sizeof(fm_cell);
    WITHOUT_GIL(status = kernel(as_bytes(v[0]), v[1].buf, count, as_bytes(v[2])));
    RELEASE(v);
    return nothing(status);
}

BINDING(locate_steps) { return over_cells(args, fm_locate_steps); }
BINDING(read_values) { return over_cells(args, fm_read_values); }

BINDING(encode_examples) {
    enum { VIEWS = 4 };
    Py_buffer v[2];
    PyObject *table, *answer = NULL;
    if (!PyArg_ParseTuple(args, "O!w*w*", &PyTuple_Type, &table, &v[0], &v[1])) return NULL;
    size_t count = (size_t)PyTuple_Size(table), parsed = 0;
    fm_column *columns = PyMem_Calloc(count + 1, sizeof *columns);
    Py_buffer *views = PyMem_Calloc(count + 1, VIEWS * sizeof *views);
    bool sound = (columns && views) || !raised(FM_NO_MEMORY);
    while (sound && parsed < count) {
        fm_column *column = &columns[parsed];
        Py_buffer *own = &views[VIEWS * parsed];
        int kind;
        PyObject *key;
        sound = PyArg_ParseTuple(PyTuple_GetItem(table, (Py_ssize_t)parsed), "Siy*y*y*y*", &key,
                                 &kind, &own[0], &own[1], &own[2], &own[3]);
        if (!sound) break;
        column->key = content_of(key, &column->key_size);
        parsed++;
        column->kind = (fm_kind)kind;
        column->data = as_bytes(own[0]);
        column->value_offsets = as_ints(own[1]);
        column->list_offsets = as_ints(own[2]);
        column->step_offsets = as_ints(own[3]);
        sound = is_kind(kind, FM_BYTES);
    }
    if (sound) {
        fm_status status;
        WITHOUT_GIL(status = fm_encode_examples(columns, count, as_bytes(v[0]), as_ints(v[1])));
        answer = nothing(status);
    }
    release(views, VIEWS * parsed);
    PyMem_Free(views);
    PyMem_Free(columns);
    RELEASE(v);
    return answer;
}

/* Over before another thread could use the GIL, so it is kept. */
BINDING(mix_words) {
    Py_buffer v[1];
    if (!PyArg_ParseTuple(args, "w*", &v[0])) return NULL;
    fm_mix_words(v[0].buf, (size_t)v[0].len / 8);
    RELEASE(v);
    return nothing(FM_OK);
}

BINDING(permute) {
    Py_buffer v[1];
    unsigned long long length, key;
    fm_status status;
    if (!PyArg_ParseTuple(args, "w*KK", &v[0], &length, &key)) return NULL;
    WITHOUT_GIL_IF(v[0].len > 4096, status = fm_permute(as_ints(v[0]), length, key));
    RELEASE(v);
    return nothing(status);
}

BINDING(crop_pixels) {
    Py_buffer v[3];
    Py_ssize_t height, width, out_height, out_width;
    size_t pixel_size;
    fm_status status;
    if (!PyArg_ParseTuple(args, "y*(nn)ny*w*(nn)", &v[0], &height, &width, &pixel_size, &v[1],
                          &v[2], &out_height, &out_width))
        return NULL;
    fm_images images = {as_bytes(v[0]), height, width};
    fm_images out = {as_bytes(v[2]), out_height, out_width};
    WITHOUT_GIL(status = fm_crop_pixels(images, pixel_size, as_ints(v[1]), out));
    RELEASE(v);
    return nothing(status);
}

BINDING(normalize_pixels) {
    Py_buffer v[4];
    size_t plane;
    fm_status status;
    if (!PyArg_ParseTuple(args, "y*y*y*nw*", &v[0], &v[1], &v[2], &plane, &v[3])) return NULL;
    WITHOUT_GIL(status = fm_normalize_pixels(as_bytes(v[0]), as_bytes(v[1]), as_bytes(v[2]), plane,
                                             as_bytes(v[3])));
    RELEASE(v);
    return nothing(status);
}

BINDING(deflate_runs) {
    Py_buffer v[3];
    fm_status status;
    if (!PyArg_ParseTuple(args, "y*w*w*", &v[0], &v[1], &v[2])) return NULL;
    WITHOUT_GIL(status = fm_deflate_runs(as_bytes(v[0]), as_bytes(v[1]), as_ints(v[2])));
    RELEASE(v);
    return nothing(status);
}

BINDING(scale_pixels) {
    Py_buffer v[2];
    fm_status status;
    if (!PyArg_ParseTuple(args, "y*w*", &v[0], &v[1])) return NULL;
    WITHOUT_GIL(status = fm_scale_pixels(as_bytes(v[0]), as_bytes(v[1])));
    RELEASE(v);
    return nothing(status);
}

BINDING(write_files) {
    Py_buffer v[4];
    fm_result r;
    if (!PyArg_ParseTuple(args, "y*y*y*y*", &v[0], &v[1], &v[2], &v[3])) return NULL;
    WITHOUT_GIL(r = fm_write_files(as_bytes(v[0]), as_bytes(v[1]), as_spans(v[2], v[3])));
    RELEASE(v);
    return raised(r.status) ? NULL : PyLong_FromSize_t(r.index);
}

BINDING(order_paths) {
    Py_buffer v[2];
    fm_status status;
    if (!PyArg_ParseTuple(args, "y*w*", &v[0], &v[1])) return NULL;
    WITHOUT_GIL(status = fm_order_paths(as_bytes(v[0]), as_ints(v[1])));
    RELEASE(v);
    return nothing(status);
}

BINDING(stamp_files) {
    Py_buffer v[2];
    size_t count;
    if (!PyArg_ParseTuple(args, "y*w*", &v[0], &v[1])) return NULL;
    WITHOUT_GIL(count = fm_stamp_files(as_bytes(v[0]), as_ints(v[1])));
    RELEASE(v);
    return PyLong_FromSize_t(count);
}

BINDING(read_files) {
    Py_buffer v[2];
    if (!PyArg_ParseTuple(args, "y*y*", &v[0], &v[1])) return NULL;
    fm_list contents;
    PyObject *list = blank_bytes(v[1].buf, 2, as_ints(v[1]).count / 2, &contents), *answer = NULL;
    if (list) {
        size_t count;
        WITHOUT_GIL(count = fm_read_files(as_bytes(v[0]), v[1].buf, contents));
        answer = PyList_GetSlice(list, 0, (Py_ssize_t)count);
        Py_DECREF(list);
    }
    PyMem_Free(contents.at);
    RELEASE(v);
    return answer;
}

BINDING(read_jpeg_headers) {
    Py_buffer v[1];
    PyObject *tuple, *answer = NULL;
    if (!PyArg_ParseTuple(args, "O!w*", &PyTuple_Type, &tuple, &v[0])) return NULL;
    borrowed files = {0};
    if (borrow(tuple, PyBUF_SIMPLE, &files)) {
        fm_status status;
        WITHOUT_GIL_IF(files.list.count > 16,
                       status = fm_read_jpeg_headers(files.list, as_ints(v[0])));
        answer = nothing(status);
    }
    give_back(files);
    RELEASE(v);
    return answer;
}

BINDING(resample_images) {
    Py_buffer v[2];
    PyObject *image_tuple, *out_tuple, *answer = NULL;
    size_t channels;
    unsigned filter;
    if (!PyArg_ParseTuple(args, "O!y*ny*IO!", &PyTuple_Type, &image_tuple, &v[0], &channels, &v[1],
                          &filter, &PyTuple_Type, &out_tuple))
        return NULL;
    borrowed images = {0}, outs = {0};
    if (borrow(image_tuple, PyBUF_SIMPLE, &images) && borrow(out_tuple, PyBUF_WRITABLE, &outs)) {
        fm_status status;
        WITHOUT_GIL(status = fm_resample_images(images.list, as_ints(v[0]), channels, as_bytes(v[1]),
                                                filter, outs.list));
        answer = nothing(status);
    }
    give_back(images), give_back(outs);
    RELEASE(v);
    return answer;
}

BINDING(warp_images) {
    Py_buffer v[2];
    PyObject *tuple, *answer = NULL;
    if (!PyArg_ParseTuple(args, "O!y*y*", &PyTuple_Type, &tuple, &v[0], &v[1])) return NULL;
    borrowed images = {0};
    if (borrow(tuple, PyBUF_WRITABLE, &images)) {
        fm_status status;
        WITHOUT_GIL(status = fm_warp_images(images.list, as_ints(v[0]), as_ints(v[1])));
        answer = nothing(status);
    }
    give_back(images);
    RELEASE(v);
    return answer;
}

BINDING(adjust_colours) {
    Py_buffer v[3];
    PyObject *tuple, *answer = NULL;
    if (!PyArg_ParseTuple(args, "O!y*y*y*", &PyTuple_Type, &tuple, &v[0], &v[1], &v[2])) return NULL;
    borrowed images = {0};
    if (borrow(tuple, PyBUF_WRITABLE, &images)) {
        fm_status status;
        WITHOUT_GIL(status = fm_adjust_colours(images.list, as_ints(v[0]), as_ints(v[1]), as_bytes(v[2])));
        answer = nothing(status);
    }
    give_back(images);
    RELEASE(v);
    return answer;
}

BINDING(decode_pngs) {
    Py_buffer v[6];
    size_t height, channels;
    fm_status status;
    if (!PyArg_ParseTuple(args, "y*y*y*y*nnw*w*", &v[0], &v[1], &v[2], &v[3], &height, &channels,
                          &v[4], &v[5]))
        return NULL;
    WITHOUT_GIL(status = fm_decode_pngs(as_bytes(v[0]), as_spans(v[1], v[2]), as_bytes(v[3]), height,
                                        channels, as_bytes(v[4]), as_bytes(v[5])));
    RELEASE(v);
    return nothing(status);
}

static PyMethodDef methods[] = {
    METHOD(use_cpu_features),
    METHOD(crc32c),
    METHOD(frame_records),
    METHOD(check_records),
    METHOD(find_header),
    METHOD(read_ranges),
    METHOD(copy_ranges),
    METHOD(gather_rows),
    METHOD(slice_bytes),
    METHOD(decode_examples),
    METHOD(locate_steps),
    METHOD(read_values),
    METHOD(encode_examples),
    METHOD(mix_words),
    METHOD(permute),
    METHOD(crop_pixels),
    METHOD(normalize_pixels),
    METHOD(scale_pixels),
    METHOD(decode_pngs),
    METHOD(deflate_runs),
    METHOD(write_files),
    METHOD(order_paths),
    METHOD(stamp_files),
    METHOD(read_files),
    METHOD(read_jpeg_headers),
    METHOD(resample_images),
    METHOD(warp_images),
    METHOD(adjust_colours),
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT, .m_name = "feedmill.kernels._native", .m_methods = methods,
    .m_slots = module_slots};

PyMODINIT_FUNC PyInit__native(void) {
    if (is_first_import()) {
        fm_crc32c_init();
        fm_png_init();
        fm_detect_cpu(true);
    }
    return PyModuleDef_Init(&definition);
}
