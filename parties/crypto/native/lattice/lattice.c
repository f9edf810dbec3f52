/* Products of numbers mod 2^128 with 64-bit integers. parties/crypto/lattice.py says what each does. */

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

#define N 4096
#define HALF (N / 2)
#define LANES 8 /* the 16-bit limbs of a wide number, which go through one transform side by side */
#define TILE 512
#define LEAST(a, b) ((a) < (b) ? (a) : (b))
#define INLINE static inline __attribute__((always_inline))

typedef unsigned __int128 Wide __attribute__((aligned(1), may_alias));
typedef int64_t Small __attribute__((aligned(1), may_alias));
typedef double Lanes __attribute__((vector_size(8 * LANES), aligned(8), may_alias));
typedef int64_t Integers __attribute__((vector_size(8 * LANES)));
typedef int32_t Digits __attribute__((vector_size(4 * LANES)));
typedef uint16_t Limbs __attribute__((vector_size(2 * LANES), aligned(1), may_alias));
typedef struct {
    Lanes re, im;
} Point;

static double cosine[N], sine[N]; /* of pi k / N */

/* A polynomial mod X^N + 1 is folded into N/2 complex numbers and twisted, so that a cyclic transform serves. */
INLINE Point twisted(const Lanes *low, const Lanes *high, int k) {
    return (Point){*low * cosine[k] - *high * sine[k], *low * sine[k] + *high * cosine[k]};
}

INLINE void forward(Point *z) {
    for (int span = HALF / 2; span; span /= 2)
        for (int start = 0; start < HALF; start += 2 * span)
            for (int j = 0; j < span; j++) {
                Point *a = z + start + j, *b = a + span;
                const Lanes re = a->re - b->re, im = a->im - b->im;
                a->re += b->re, a->im += b->im, *b = twisted(&re, &im, j * (N / span));
            }
}

INLINE void backward(Point *z) {
    for (int span = 1; span < HALF; span *= 2)
        for (int start = 0; start < HALF; start += 2 * span)
            for (int j = 0; j < span; j++) {
                Point *a = z + start + j, *b = a + span;
                const double c = cosine[j * (N / span)], s = sine[j * (N / span)];
                const Lanes re = b->re * c + b->im * s, im = b->im * c - b->re * s;
                b->re = a->re - re, b->im = a->im - im, a->re += re, a->im += im;
            }
}

/* Limb `place` of x in balanced digits; the last one takes all that is left. */
INLINE double balanced(int64_t x, int place, int limbs) {
    for (; place; place--, limbs--) x = (x >> 16) + (x >> 15 & 1);
    return limbs == 1 ? x : (int16_t)x;
}

/* Each sum is an integer under 2^45, and the transform's error is under 1/4, so rounding is exact. */
INLINE Wide recombined(const Lanes *sums) {
    const Integers magic = (Integers)((Lanes){0} + 0x1.8p52), whole = (Integers)(*sums + 0x1.8p52) - magic;
    unsigned __int128 value = 0;
    for (int lane = LANES - 1; lane >= 0; lane--) value = (value << 16) + (__int128)whole[lane];
    return value;
}

typedef struct {
    const Wide *wide;
    const Small *small;
    Wide *out;
    Py_ssize_t wides, smalls;
    int limbs;
    Point *work; /* one spare point, then three transforms */
} Convolution;

INLINE void convolve_all(const Convolution *c) {
    static const double from_lane[LANES + 3] = {0, 0, 0, 1, 1, 1, 1, 1, 1, 1, 1};
    Point *left = c->work + 1, *right = left + HALF, *product = right + HALF;
    const int together = LANES / c->limbs; /* small polynomials in one transform */
    for (Py_ssize_t b0 = 0; b0 < c->smalls; b0 += together) {
        const int count = LEAST(together, c->smalls - b0);
        for (int k = 0; k < HALF; k++) {
            Lanes low = {0}, high = {0};
            for (int b = 0; b < count; b++)
                for (int place = 0; place < c->limbs; place++) {
                    const Small *x = c->small + (b0 + b) * N + k;
                    low[b * c->limbs + place] = balanced(x[0], place, c->limbs) / HALF;
                    high[b * c->limbs + place] = balanced(x[HALF], place, c->limbs) / HALF;
                }
            right[k] = twisted(&low, &high, k);
        }
        forward(right);
        for (Py_ssize_t a = 0; a < c->wides; a++) {
            if (!b0 || c->wides > 1) {
                const Limbs *x = (const Limbs *)(c->wide + a * N);
                for (int k = 0; k < HALF; k++) {
                    const Lanes low = __builtin_convertvector(__builtin_convertvector(x[k], Digits), Lanes);
                    const Lanes high = __builtin_convertvector(__builtin_convertvector(x[HALF + k], Digits), Lanes);
                    left[k] = twisted(&low, &high, k);
                }
                forward(left);
            }
            for (int b = 0; b < count; b++) {
                for (int k = 0; k < HALF; k++) {
                    Point sum = {{0}, {0}};
                    for (int place = 0; place < c->limbs; place++) { /* a higher limb moves the product up a lane */
                        const Lanes keep = *(const Lanes *)(from_lane + 3 - place);
                        const Lanes re = keep * *(const Lanes *)((const double *)&left[k].re - place);
                        const Lanes im = keep * *(const Lanes *)((const double *)&left[k].im - place);
                        const double x = right[k].re[b * c->limbs + place], y = right[k].im[b * c->limbs + place];
                        sum.re += re * x - im * y, sum.im += re * y + im * x;
                    }
                    product[k] = sum;
                }
                backward(product);
                Wide *out = c->out + (a * c->smalls + b0 + b) * N;
                for (int k = 0; k < HALF; k++) {
                    const Lanes low = product[k].re * cosine[k] + product[k].im * sine[k];
                    const Lanes high = product[k].im * cosine[k] - product[k].re * sine[k];
                    out[k] = recombined(&low), out[HALF + k] = recombined(&high);
                }
            }
        }
    }
}

static void convolve_plain(const Convolution *c) { convolve_all(c); }
#if defined(__x86_64__)
__attribute__((target("avx2,fma,bmi2"))) static void convolve_avx2(const Convolution *c) { convolve_all(c); }
__attribute__((target("avx512f,avx512dq,fma,bmi2"))) static void convolve_avx512(const Convolution *c) { convolve_all(c); }
#endif
static void (*convolve_best)(const Convolution *);

static PyObject *finish(int fits, Py_buffer *views) {
    for (int i = 0; i < 3; i++) PyBuffer_Release(views + i);
    if (fits) Py_RETURN_NONE;
    return PyErr_Occurred() ? NULL : PyErr_Format(PyExc_ValueError, "the sizes of the buffers do not fit");
}

static PyObject *convolve(PyObject *module, PyObject *arguments) {
    Py_buffer v[3];
    int limbs;
    if (!PyArg_ParseTuple(arguments, "y*y*iw*", v, v + 1, &limbs, v + 2)) return NULL;
    Convolution c = {v[0].buf, v[1].buf, v[2].buf, v[0].len / (16 * N), v[1].len / (8 * N), limbs, NULL};
    char *memory = PyMem_Malloc((2 + 3 * HALF) * sizeof(Point));
    if (!memory) PyErr_NoMemory();
    const int fits = memory && 0 < limbs && limbs <= 4 && v[2].len == c.wides * c.smalls * 16 * N;
    if (fits) {
        c.work = memset(memory + (-(uintptr_t)memory & 63), 0, sizeof(Point));
        Py_BEGIN_ALLOW_THREADS
        convolve_best(&c);
        Py_END_ALLOW_THREADS
    }
    PyMem_Free(memory);
    return finish(fits, v);
}

/* out[i][k] += sum over j of small[i][j] wide[j][k], or wide[k][j] if `across`. */
static PyObject *add_product(PyObject *module, PyObject *arguments) {
    Py_buffer v[3];
    Py_ssize_t rows, inner, columns;
    int across;
    if (!PyArg_ParseTuple(arguments, "y*y*w*nnnp", v, v + 1, v + 2, &rows, &inner, &columns, &across)) return NULL;
    const int fits = (size_t)(rows | inner | columns) < (size_t)1 << 28 && v[0].len == 8 * rows * inner &&
                     v[1].len == 16 * inner * columns && v[2].len == 16 * rows * columns;
    const Small *small = v[0].buf;
    const Wide *wide = v[1].buf;
    Wide *out = v[2].buf;
    const Py_ssize_t along = across ? 1 : columns, down = across ? inner : 1;
    Py_BEGIN_ALLOW_THREADS
    for (Py_ssize_t j0 = 0; fits && j0 < inner; j0 += across ? TILE : 32)
        for (Py_ssize_t k = 0; k < columns; k++)
            for (Py_ssize_t i = 0; i < rows; i++) {
                const Py_ssize_t stop = LEAST(inner, j0 + (across ? TILE : 32));
                unsigned __int128 sum = out[i * columns + k];
                for (Py_ssize_t j = j0; j < stop; j++) sum += wide[j * along + k * down] * (__int128)small[i * inner + j];
                out[i * columns + k] = sum;
            }
    Py_END_ALLOW_THREADS
    return finish(fits, v);
}

static PyObject *use_vectors(PyObject *module, PyObject *most) {
    long bits = PyLong_AsLong(most), used = 0;
    convolve_best = convolve_plain;
#if defined(__x86_64__)
    if (__builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2")) {
        if (bits >= 256 && __builtin_cpu_supports("avx2")) convolve_best = convolve_avx2, used = 256;
        if (bits >= 512 && __builtin_cpu_supports("avx512dq")) convolve_best = convolve_avx512, used = 512;
    }
#endif
    return PyErr_Occurred() ? NULL : PyLong_FromLong(used);
}

static PyMethodDef methods[] = {
    {"convolve", convolve, METH_VARARGS, "convolve(wide, small, limbs, out)"},
    {"add_product", add_product, METH_VARARGS, "add_product(small, wide, out, rows, inner, columns, across)"},
    {"use_vectors", use_vectors, METH_O, "use_vectors(most): the bits of the vectors that are now used, or 0."},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_lattice", NULL, 0, methods};

PyMODINIT_FUNC PyInit__lattice(void) {
    for (int k = 0; k < N; k++) cosine[k] = cos(M_PI * k / N), sine[k] = sin(M_PI * k / N);
    PyObject *module = PyModule_Create(&definition);
    PyObject *used = module ? PyObject_CallMethod(module, "use_vectors", "i", 512) : NULL;
    if (!used) Py_CLEAR(module);
    Py_XDECREF(used);
    return module;
}
