/* The binding of the kernel that needs libjpeg-turbo. codecs/jpeg.py does the same without it. */
#include "../binding.h"
#include "../resample.h"

/* `frames` has each file's height, width and the divisor of its scale. The rest is as for
 * resample_images. `done` is false for a file with any flaw, whose output is then undefined. */
BINDING(decode_jpegs) {
    Py_buffer v[3];
    PyObject *file_tuple, *out_tuple, *answer = NULL;
    size_t channels;
    unsigned filter;
    if (!PyArg_ParseTuple(args, "O!y*ny*IO!w*", &PyTuple_Type, &file_tuple, &v[0], &channels, &v[1],
                          &filter, &PyTuple_Type, &out_tuple, &v[2]))
        return NULL;
    borrowed files = {0}, outs = {0};
    if (borrow(file_tuple, PyBUF_SIMPLE, &files) && borrow(out_tuple, PyBUF_WRITABLE, &outs)) {
        fm_status status;
        WITHOUT_GIL(status = fm_decode_jpegs(files.list, as_ints(v[0]), channels, as_bytes(v[1]),
                                             filter, outs.list, as_bytes(v[2])));
        answer = nothing(status);
    }
    give_back(files), give_back(outs);
    RELEASE(v);
    return answer;
}

static PyMethodDef methods[] = {METHOD(decode_jpegs), {NULL, NULL, 0, NULL}};

static struct PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT, .m_name = "feedmill.kernels._turbo", .m_methods = methods,
    .m_slots = module_slots};

PyMODINIT_FUNC PyInit__turbo(void) {
    if (is_first_import()) fm_detect_cpu(true);
    return PyModuleDef_Init(&definition);
}
