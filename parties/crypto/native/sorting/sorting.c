/* Sorting of words, by their highest bits first. It is quickest on hashes, and linear on any input. */

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdint.h>
#include <string.h>

enum { FEW = 32, MAX_BITS = 13, FAR_BITS = 8 }; /* words beyond the cache go into fewer bins at a time */

static void insert(uint64_t *words, size_t count) {
    for (size_t at = 1; at < count; at++) {
        const uint64_t word = words[at];
        size_t to = at;
        for (; to && words[to - 1] > word; to--) words[to] = words[to - 1];
        words[to] = word;
    }
}

/* Deals the words into bins until each holds few, or only equal ones. Every level takes six bits or more. */
static void deal(uint64_t *words, uint64_t *spare, size_t count) {
    uint64_t differing = 0;
    for (size_t at = 0; at < count; at++) differing |= words[at] ^ words[0];
    if (!differing) return;
    const int wanted = 64 - __builtin_clzll(count), top = 64 - __builtin_clzll(differing);
    const int bits = wanted <= MAX_BITS + 2 ? (wanted < MAX_BITS ? wanted : MAX_BITS) : FAR_BITS;
    const int shift = top > bits ? top - bits : 0;
    const size_t bins = (size_t)1 << bits;
    uint32_t ends[bins + 1];
    memset(ends, 0, sizeof ends);
    for (size_t at = 0; at < count; at++) ends[(words[at] >> shift & (bins - 1)) + 1]++;
    for (size_t bin = 0; bin < bins; bin++) ends[bin + 1] += ends[bin];
    for (size_t at = 0; at < count; at++) spare[ends[words[at] >> shift & (bins - 1)]++] = words[at];
    memcpy(words, spare, 8 * count);
    for (size_t bin = 0, start = 0; bin < bins; start = ends[bin++])
        if (ends[bin] - start > FEW) deal(words + start, spare, ends[bin] - start);
}

static PyObject *sort(PyObject *module, PyObject *arguments) {
    Py_buffer words, spare;
    if (!PyArg_ParseTuple(arguments, "w*w*", &words, &spare)) return NULL;
    const size_t count = words.len / 8;
    const int fits = spare.len == words.len && count <= UINT32_MAX;
    Py_BEGIN_ALLOW_THREADS
    if (fits && count > FEW) deal(words.buf, spare.buf, count);
    if (fits) insert(words.buf, count);
    Py_END_ALLOW_THREADS
    PyBuffer_Release(&words), PyBuffer_Release(&spare);
    if (fits) Py_RETURN_NONE;
    return PyErr_Format(PyExc_ValueError, "the sizes of the buffers do not fit");
}

static PyMethodDef methods[] = {{"sort", sort, METH_VARARGS, "sort(words, spare)"}, {NULL, NULL, 0, NULL}};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_sorting", NULL, 0, methods};

PyMODINIT_FUNC PyInit__sorting(void) { return PyModule_Create(&definition); }
