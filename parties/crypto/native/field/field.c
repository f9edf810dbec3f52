/* Sums of products in GF(2¹²⁸). parties/crypto/field.py says what each function does. */

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdint.h>
#include <string.h>

#if !defined(__x86_64__)
#error "This kernel needs the AES and carry-less instructions of x86-64. The portable twin serves elsewhere."
#endif
#include <immintrin.h>

enum { TERMS = 10, DRAWN = TERMS + 2, BATCH = 8 }; /* an output draws a factor a term, then two blocks of places */

typedef uint64_t Block __attribute__((vector_size(16), aligned(1), may_alias));
typedef uint16_t Place __attribute__((may_alias));
typedef struct {
    __m128i round[11];
    uint64_t first;
    const Block *secret; /* (mask + 1) × vectors */
    size_t mask, vectors;
} Code;

#define NAME(name) name##_128
#define TARGET "aes,pclmul,ssse3"
#define LANES 1
#define V __m128i
#define SPREAD(block) (block)
#define JOIN(lane) lane(0)
#define WORD_UP(v) _mm_slli_si128(v, 8)
#define CLMUL _mm_clmulepi64_si128
#define AES _mm_aesenc_si128
#define AES_LAST _mm_aesenclast_si128
#include "loops.h"

#define NAME(name) name##_256
#define TARGET "avx2,aes,pclmul,vaes,vpclmulqdq"
#define LANES 2
#define V __m256i
#define SPREAD _mm256_broadcastsi128_si256
#define JOIN(lane) _mm256_set_m128i(lane(1), lane(0))
#define WORD_UP(v) _mm256_bslli_epi128(v, 8)
#define CLMUL _mm256_clmulepi64_epi128
#define AES _mm256_aesenc_epi128
#define AES_LAST _mm256_aesenclast_epi128
#include "loops.h"

#define NAME(name) name##_512
#define TARGET "avx512f,avx512bw,aes,pclmul,vaes,vpclmulqdq"
#define LANES 4
#define V __m512i
#define SPREAD _mm512_broadcast_i32x4
#define JOIN(lane) \
    _mm512_inserti64x4(_mm512_castsi256_si512(_mm256_set_m128i(lane(1), lane(0))), _mm256_set_m128i(lane(3), lane(2)), 1)
#define WORD_UP(v) _mm512_bslli_epi128(v, 8)
#define CLMUL _mm512_clmulepi64_epi128
#define AES _mm512_aesenc_epi128
#define AES_LAST _mm512_aesenclast_epi128
#include "loops.h"

static int width; /* vector bits in use */

#define WIDEST(name) (width >= 512 ? name##_512 : width >= 256 ? name##_256 : name##_128)

__attribute__((target("aes,ssse3"))) static void schedule(const Block *seed, __m128i round[11]) {
    static const int constants[10] = {1, 2, 4, 8, 16, 32, 64, 128, 27, 54};
    __m128i key = round[0] = (__m128i)*seed;
    for (int r = 0; r < 10; r++) {
        /* With the rotated last word in every column, a last round is SubWord plus the constant. */
        const __m128i rotated = _mm_shuffle_epi8(key, _mm_set1_epi32(0x0C0F0E0D));
        key ^= _mm_slli_si128(key, 4), key ^= _mm_slli_si128(key, 8);
        round[r + 1] = key ^= _mm_aesenclast_si128(rotated, _mm_set1_epi32(constants[r]));
    }
}

static PyObject *finish(int fits, Py_buffer *views, int count) {
    for (int i = 0; i < count; i++) PyBuffer_Release(views + i);
    if (fits) Py_RETURN_NONE;
    return PyErr_Format(PyExc_ValueError, "the sizes of the buffers do not fit");
}

static PyObject *combine(PyObject *module, PyObject *arguments) {
    Py_buffer v[3]; /* the factors, a row for each of them, and the sum */
    if (!PyArg_ParseTuple(arguments, "y*y*w*", v, v + 1, v + 2)) return NULL;
    const Py_ssize_t terms = v[0].len / 16, count = v[2].len / 16;
    const int fits = terms && v[1].len % terms == 0 && v[1].len / terms == 16 * count;
    Py_BEGIN_ALLOW_THREADS
    if (fits) {
        const size_t done = WIDEST(combine)(v[0].buf, terms, v[1].buf, v[2].buf, 0, count);
        combine_128(v[0].buf, terms, v[1].buf, v[2].buf, done, count);
    }
    Py_END_ALLOW_THREADS
    return finish(fits, v, 3);
}

static PyObject *encode(PyObject *module, PyObject *arguments) {
    Py_buffer v[3]; /* the key, the secret, and the outputs */
    unsigned long long first;
    int vectors;
    if (!PyArg_ParseTuple(arguments, "y*Kiy*w*", v, &first, &vectors, v + 1, v + 2)) return NULL;
    const Py_ssize_t length = vectors == 1 || vectors == 2 ? v[1].len / (16 * vectors) : 0;
    const int fits = v[0].len == 16 && 0 < length && length <= 1 << 16 && !(length & (length - 1)) &&
                     v[2].len % (16 * vectors) == 0;
    Py_BEGIN_ALLOW_THREADS
    if (fits) {
        Code code = {.first = first, .secret = v[1].buf, .mask = length - 1, .vectors = vectors};
        const size_t count = v[2].len / (16 * vectors);
        schedule(v[0].buf, code.round);
        encode_128(&code, v[2].buf, WIDEST(encode)(&code, v[2].buf, 0, count), count);
    }
    Py_END_ALLOW_THREADS
    return finish(fits, v, 3);
}

static int widest(void) {
    if (!__builtin_cpu_supports("vaes") || !__builtin_cpu_supports("vpclmulqdq")) return 128;
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw")) return 512;
    return __builtin_cpu_supports("avx2") ? 256 : 128;
}

static PyObject *limit_width(PyObject *module, PyObject *arguments) {
    int bits;
    if (!PyArg_ParseTuple(arguments, "i", &bits)) return NULL;
    return PyLong_FromLong(width = bits < widest() ? bits : widest());
}

static PyMethodDef methods[] = {
    {"combine", combine, METH_VARARGS, "combine(factors, rows, out)"},
    {"encode", encode, METH_VARARGS, "encode(key, first, vectors, secret, outputs)"},
    {"limit_width", limit_width, METH_VARARGS, "limit_width(bits): the width of the vectors now in use."},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_field", NULL, 0, methods};

PyMODINIT_FUNC PyInit__field(void) {
    if (!__builtin_cpu_supports("aes") || !__builtin_cpu_supports("pclmul") || !__builtin_cpu_supports("ssse3"))
        return PyErr_Format(PyExc_ImportError, "this CPU has no AES or no carry-less instructions");
    width = widest();
    return PyModule_Create(&definition);
}
