/* What the two Python bindings share. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "kernels.h"

#define WITHOUT_GIL(statement) Py_BEGIN_ALLOW_THREADS statement; Py_END_ALLOW_THREADS
/* For little work, waiting to get the GIL back would cost more than releasing it gains. */
#define WITHOUT_GIL_IF(is_large, statement) \
    if (is_large) { WITHOUT_GIL(statement); } else { statement; }
#define BINDING(name) static PyObject *name(PyObject *Py_UNUSED(module), PyObject *args)
#define METHOD(name) {#name, name, METH_VARARGS, NULL}
#define RELEASE(views) release(views, sizeof(views) / sizeof(views)[0])

/* The kernels' only static state is tables and CPU features, set before the first call and then only
 * read. So they need no GIL. (use_cpu_features writes, but only tests call it.) */
static PyModuleDef_Slot module_slots[] = {
#ifdef Py_GIL_DISABLED
    {Py_mod_gil, Py_MOD_GIL_NOT_USED},
#endif
    {0, NULL},
};

/* True once for each extension. A module imported anew must leave alone what running kernels read. */
static inline bool is_first_import(void) {
    static bool was_imported;
    return !was_imported && (was_imported = true);
}

static inline void release(Py_buffer *views, size_t count) {
    for (size_t i = 0; i < count; i++) PyBuffer_Release(&views[i]);
}

static inline fm_bytes as_bytes(Py_buffer view) { return (fm_bytes){view.buf, (size_t)view.len}; }
static inline fm_ints as_ints(Py_buffer view) { return (fm_ints){view.buf, (size_t)view.len / 8}; }

static inline fm_spans as_spans(Py_buffer starts, Py_buffer sizes) {
    size_t shorter = (size_t)(starts.len < sizes.len ? starts.len : sizes.len);
    return (fm_spans){starts.buf, sizes.buf, shorter / 8};
}

/* These two statuses are about the call, not the data, so they become exceptions here. */
static inline bool raised(fm_status status) {
    if (status == FM_NO_MEMORY) PyErr_NoMemory();
    if (status == FM_OUT_OF_BOUNDS)
        PyErr_SetString(PyExc_ValueError, "a kernel was given buffers that do not fit each other");
    return status == FM_NO_MEMORY || status == FM_OUT_OF_BOUNDS;
}

static inline PyObject *nothing(fm_status status) { return raised(status) ? NULL : Py_NewRef(Py_None); }

/* The buffers of a tuple's items. It starts zeroed, and is given back even if borrowing fails. */
typedef struct { fm_list list; Py_buffer *views; } borrowed;

static inline bool borrow(PyObject *tuple, int flags, borrowed *b) {
    size_t count = (size_t)PyTuple_Size(tuple);
    b->views = PyMem_Calloc(count + 1, sizeof *b->views);
    b->list.at = PyMem_Calloc(count + 1, sizeof *b->list.at);
    if (!b->views || !b->list.at) return !raised(FM_NO_MEMORY);
    for (size_t i = 0; i < count; b->list.count = ++i) {
        if (PyObject_GetBuffer(PyTuple_GetItem(tuple, (Py_ssize_t)i), &b->views[i], flags)) return false;
        b->list.at[i] = as_bytes(b->views[i]);
    }
    return true;
}

static inline void give_back(borrowed b) {
    release(b.views, b.list.count);
    PyMem_Free(b.views);
    PyMem_Free(b.list.at);
}
