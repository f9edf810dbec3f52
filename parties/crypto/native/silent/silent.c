/* The bulk of silent transfers: trees, the sparse code and hashing. parties/ot/expansion.py says what each does. */

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdint.h>
#include <string.h>

#if !defined(__x86_64__)
#error "This kernel needs the AES instructions of x86-64. The portable twin serves elsewhere."
#endif
#include <immintrin.h>

#define CHUNK 256   /* blocks at a time, which stay in the first-level cache */
#define MAX_DEPTH 12
#define GATHERED 10 /* entries of the secret in each output */
#define LEAST(a, b) ((a) < (b) ? (a) : (b))
#define AESNI __attribute__((target("aes,sse4.1")))

typedef uint64_t Block __attribute__((vector_size(16), aligned(1), may_alias));
typedef struct {
    __m128i round[11];
} Key;

#define ROUND_KEY(i, constant)                                                                    \
    k = _mm_xor_si128(k, _mm_slli_si128(k, 4)), k = _mm_xor_si128(k, _mm_slli_si128(k, 8));       \
    key.round[i] = k = _mm_xor_si128(k, _mm_shuffle_epi32(_mm_aeskeygenassist_si128(key.round[i - 1], constant), 0xff))

AESNI static Key schedule(Block seed) {
    Key key;
    __m128i k = key.round[0] = (__m128i)seed;
    ROUND_KEY(1, 0x01); ROUND_KEY(2, 0x02); ROUND_KEY(3, 0x04); ROUND_KEY(4, 0x08); ROUND_KEY(5, 0x10);
    ROUND_KEY(6, 0x20); ROUND_KEY(7, 0x40); ROUND_KEY(8, 0x80); ROUND_KEY(9, 0x1b); ROUND_KEY(10, 0x36);
    return key;
}

/* Both encrypt in place, and run on to a whole 16 blocks: every buffer holds CHUNK. */
AESNI static void encrypt_narrow(const Key *key, Block *blocks, size_t count) {
    for (size_t at = 0; at < count; at += 8) {
        __m128i b[8];
        for (int i = 0; i < 8; i++) b[i] = _mm_xor_si128((__m128i)blocks[at + i], key->round[0]);
        for (int r = 1; r < 10; r++)
            for (int i = 0; i < 8; i++) b[i] = _mm_aesenc_si128(b[i], key->round[r]);
        for (int i = 0; i < 8; i++) blocks[at + i] = (Block)_mm_aesenclast_si128(b[i], key->round[10]);
    }
}

__attribute__((target("avx512f,vaes"))) static void encrypt_wide(const Key *key, Block *blocks, size_t count) {
    __m512i round[11];
    for (int r = 0; r < 11; r++) round[r] = _mm512_broadcast_i32x4(key->round[r]);
    for (size_t at = 0; at < count; at += 16) {
        __m512i b[4];
        for (int i = 0; i < 4; i++) b[i] = _mm512_xor_si512(_mm512_loadu_si512(blocks + at + 4 * i), round[0]);
        for (int r = 1; r < 10; r++)
            for (int i = 0; i < 4; i++) b[i] = _mm512_aesenc_epi128(b[i], round[r]);
        for (int i = 0; i < 4; i++) _mm512_storeu_si512(blocks + at + 4 * i, _mm512_aesenclast_epi128(b[i], round[10]));
    }
}

static void (*encrypt_blocks)(const Key *, Block *, size_t);

static Block total(const Block *blocks, size_t count) {
    Block sum = {0, 0};
    for (size_t i = 0; i < count; i++) sum ^= blocks[i];
    return sum;
}

/* The next level: left children take their parents' places, and right ones follow. Returns the left ones' sum. */
static Block descend(const Key *key, Block *nodes, size_t count) {
    Block work[CHUNK] = {{0}}, sum = {0, 0};
    for (size_t at = 0; at < count; at += CHUNK) {
        const size_t n = LEAST(CHUNK, count - at);
        for (size_t i = 0; i < n; i++) work[i] = (Block){nodes[at + i][1], nodes[at + i][0] ^ nodes[at + i][1]};
        encrypt_blocks(key, work, n);
        for (size_t i = 0; i < n; i++) {
            const Block parent = nodes[at + i], left = work[i] ^ (Block){parent[1], parent[0] ^ parent[1]};
            nodes[at + i] = left, nodes[count + at + i] = left ^ parent, sum ^= left;
        }
    }
    return sum;
}

static void clear_low_bits(Block *nodes, size_t count) {
    for (size_t i = 0; i < count; i++) nodes[i] &= (Block){~(uint64_t)1, ~(uint64_t)0};
}

static void grow_whole(const Key *key, int depth, const Block *top, Block *nodes, Block *sums) {
    sums[0] = nodes[0] = top[0], nodes[1] = top[1];
    for (int level = 1; level < depth; level++) sums[level] = descend(key, nodes, (size_t)1 << level);
    clear_low_bits(nodes, (size_t)1 << depth);
}

static void grow_punctured(const Key *key, int depth, const Block *sums, size_t hole, Block *nodes) {
    nodes[hole & 1] = (Block){0, 0}, nodes[~hole & 1] = sums[0];
    for (int level = 1; level < depth; level++) {
        const size_t count = (size_t)1 << level, unknown = hole & (count - 1), side = ~hole & count;
        descend(key, nodes, count);
        nodes[unknown] = nodes[count + unknown] = (Block){0, 0};
        nodes[side + unknown] = sums[level] ^ total(nodes + side, count);
    }
    const size_t leaves = (size_t)1 << depth;
    clear_low_bits(nodes, leaves);
    nodes[hole & (leaves - 1)] = total(nodes, leaves) | (Block){1, 0};
}

static void gather(const Key *key, uint64_t first, const Block *secret, uint32_t mask, Block *out, size_t count) {
    Block work[CHUNK] = {{0}};
    for (size_t at = 0; at < count; at += CHUNK / 2) {
        const size_t n = LEAST(CHUNK / 2, count - at);
        for (size_t i = 0; i < 2 * n; i++) work[i] = (Block){2 * (first + at) + i, 0};
        encrypt_blocks(key, work, 2 * n);
        for (size_t i = 0; i < n; i++) {
            Block sum = out[at + i];
            for (int j = 0; j < GATHERED; j++) {
                uint32_t place;
                memcpy(&place, (const char *)(work + 2 * i) + 3 * j, sizeof place);
                sum ^= secret[place & mask];
            }
            out[at + i] = sum;
        }
    }
}

static inline __attribute__((always_inline)) void store(char *out, size_t stride, const Block *a, const Block *b, size_t n, size_t size) {
    for (size_t i = 0; i < n; i++) {
        const Block pad = a[i] ^ b[i];
        memcpy(out + i * stride, &pad, size);
    }
}

static void stretch(const Key *key, uint64_t first, const Block *in, Block offset, size_t count, char *out, size_t size) {
    Block inner[CHUNK] = {{0}}, outer[CHUNK] = {{0}};
    for (size_t at = 0; at < count; at += CHUNK) {
        const size_t n = LEAST(CHUNK, count - at);
        for (size_t i = 0; i < n; i++) inner[i] = in[at + i] ^ offset;
        encrypt_blocks(key, inner, n);
        for (size_t done = 0; done < size; done += 16) {
            for (size_t i = 0; i < n; i++) outer[i] = inner[i] ^ (Block){first + at + i, done / 16};
            encrypt_blocks(key, outer, n);
            char *to = out + at * size + done;
            switch (LEAST(16, size - done)) { /* a constant size makes each copy one instruction */
                case 1: store(to, size, inner, outer, n, 1); break;
                case 2: store(to, size, inner, outer, n, 2); break;
                case 8: store(to, size, inner, outer, n, 8); break;
                case 16: store(to, size, inner, outer, n, 16); break;
                default: store(to, size, inner, outer, n, size - done);
            }
        }
    }
}

static PyObject *finish(int fits, Py_buffer *views, int count) {
    for (int i = 0; i < count; i++) PyBuffer_Release(views + i);
    if (fits) Py_RETURN_NONE;
    return PyErr_Format(PyExc_ValueError, "the sizes of the buffers do not fit");
}

static PyObject *grow(PyObject *module, PyObject *arguments) {
    Py_buffer v[4]; /* a key for each tree, its first level, its sums, and the leaves or none */
    int depth;
    if (!PyArg_ParseTuple(arguments, "iy*y*w*w*", &depth, v, v + 1, v + 2, v + 3)) return NULL;
    const Py_ssize_t trees = v[0].len / 16;
    const int fits = 0 < depth && depth <= MAX_DEPTH && v[1].len == 32 * trees && v[2].len == 16 * trees * depth &&
                     (!v[3].len || v[3].len == (16 * trees) << depth);
    Block *spare = PyMem_Malloc(16 << MAX_DEPTH);
    Py_BEGIN_ALLOW_THREADS
    for (Py_ssize_t t = 0; fits && spare && t < trees; t++) {
        const Key key = schedule(((Block *)v[0].buf)[t]);
        Block *nodes = v[3].len ? (Block *)v[3].buf + (t << depth) : spare;
        grow_whole(&key, depth, (Block *)v[1].buf + 2 * t, nodes, (Block *)v[2].buf + t * depth);
    }
    Py_END_ALLOW_THREADS
    PyMem_Free(spare);
    return finish(fits && spare, v, 4);
}

static PyObject *regrow(PyObject *module, PyObject *arguments) {
    Py_buffer v[4]; /* a key for each tree, its sums, its hole, and the leaves */
    int depth;
    if (!PyArg_ParseTuple(arguments, "iy*y*y*w*", &depth, v, v + 1, v + 2, v + 3)) return NULL;
    const Py_ssize_t trees = v[0].len / 16;
    const int fits = 0 < depth && depth <= MAX_DEPTH && v[1].len == 16 * trees * depth && v[2].len == 8 * trees &&
                     v[3].len == (16 * trees) << depth;
    Py_BEGIN_ALLOW_THREADS
    for (Py_ssize_t t = 0; fits && t < trees; t++) {
        const Key key = schedule(((Block *)v[0].buf)[t]);
        uint64_t hole;
        memcpy(&hole, (char *)v[2].buf + 8 * t, sizeof hole);
        grow_punctured(&key, depth, (Block *)v[1].buf + t * depth, hole, (Block *)v[3].buf + (t << depth));
    }
    Py_END_ALLOW_THREADS
    return finish(fits, v, 4);
}

static PyObject *encode(PyObject *module, PyObject *arguments) {
    Py_buffer v[3]; /* the key, the secret, and the outputs */
    unsigned long long first;
    if (!PyArg_ParseTuple(arguments, "y*Ky*w*", v, &first, v + 1, v + 2)) return NULL;
    const Py_ssize_t length = v[1].len / 16;
    const int fits = v[0].len == 16 && 0 < length && length <= 1 << 24 && !(length & (length - 1));
    Py_BEGIN_ALLOW_THREADS
    if (fits) {
        const Key key = schedule(*(Block *)v[0].buf);
        gather(&key, first, v[1].buf, (uint32_t)length - 1, v[2].buf, v[2].len / 16);
    }
    Py_END_ALLOW_THREADS
    return finish(fits, v, 3);
}

static PyObject *pads(PyObject *module, PyObject *arguments) {
    Py_buffer v[4]; /* the key, the blocks, an offset for each of them, and the pads */
    unsigned long long first;
    if (!PyArg_ParseTuple(arguments, "y*Ky*y*w*", v, &first, v + 1, v + 2, v + 3)) return NULL;
    const Py_ssize_t count = v[1].len / 16;
    const int fits = v[0].len == 16 && v[2].len == 16 && (!count || v[3].len % count == 0);
    Py_BEGIN_ALLOW_THREADS
    if (fits && count) {
        const Key key = schedule(*(Block *)v[0].buf);
        stretch(&key, first, v[1].buf, *(Block *)v[2].buf, count, v[3].buf, v[3].len / count);
    }
    Py_END_ALLOW_THREADS
    return finish(fits, v, 4);
}

static PyObject *use_wide(PyObject *module, PyObject *wanted) {
    const int wide = wanted == Py_True && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("vaes");
    encrypt_blocks = wide ? encrypt_wide : encrypt_narrow;
    return PyBool_FromLong(wide);
}

static PyMethodDef methods[] = {
    {"grow", grow, METH_VARARGS, "grow(depth, keys, tops, sums, leaves)"},
    {"regrow", regrow, METH_VARARGS, "regrow(depth, keys, sums, holes, leaves)"},
    {"encode", encode, METH_VARARGS, "encode(key, first, secret, outputs)"},
    {"pads", pads, METH_VARARGS, "pads(key, first, blocks, offset, out)"},
    {"use_wide", use_wide, METH_O, "use_wide(wanted): whether AES now runs on 512-bit vectors."},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_silent", NULL, 0, methods};

PyMODINIT_FUNC PyInit__silent(void) {
    if (!__builtin_cpu_supports("aes") || !__builtin_cpu_supports("sse4.1"))
        return PyErr_Format(PyExc_ImportError, "this CPU has no AES instructions");
    PyObject *wide = use_wide(NULL, Py_True);
    Py_DECREF(wide);
    return PyModule_Create(&definition);
}
