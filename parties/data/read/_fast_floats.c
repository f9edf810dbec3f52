/* Reads the plain numbers of a block of CSV lines in one pass, and leaves the other cells as CSV.
 * It takes only what is beyond doubt; for anything else the caller parses the whole block as text. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

enum { TEXT = 't', WHOLE = 'w' }; /* a column's mode; any other is its decimal mark */
enum { IRREGULAR = -1 };

static const double TENS[] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,  1e8,  1e9,  1e10, 1e11,
                              1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22};
#define MAX_FIVES 27 /* 5^27 < 2^63 */
static uint64_t fives[MAX_FIVES + 1];

/* digits * 10^power, correctly rounded, or NaN where that takes longer arithmetic. */
static inline double scale(uint64_t digits, int power) {
    int size = power < 0 ? -power : power;
    if (digits <= (uint64_t)1 << 53 && size <= 22) /* both are exact, so there is one rounding */
        return power < 0 ? (double)digits / TENS[size] : (double)digits * TENS[size];
#ifdef __SIZEOF_INT128__
    if (digits && size <= MAX_FIVES) {
        if (power >= 0) return ldexp((double)((unsigned __int128)digits * fives[size]), size);
        /* A quotient of 62 or 63 bits, whose last bit also says whether anything remains. */
        int shift = 62 + __builtin_clzll(digits) - __builtin_clzll(fives[size]);
        unsigned __int128 dividend = (unsigned __int128)digits << shift;
        uint64_t quotient = (uint64_t)(dividend / fives[size]);
        quotient |= (unsigned __int128)quotient * fives[size] != dividend;
        return ldexp((double)(int64_t)quotient, -shift - size);
    }
#endif
    return NAN;
}

static inline int is_digit(char c) { return (unsigned char)(c - '0') < 10; }

/* Reads a number or an empty cell, and gives where it ends, or NULL. A newline always stops it. */
static inline const char *read_number(const char *p, char mark, double *value) {
    const char *start = p;
    int negative = *p == '-', power = 0;
    uint64_t digits = 0;
    p += negative;
    const char *first = p;
    while (is_digit(*p)) digits = 10 * digits + (uint64_t)(*p++ - '0');
    Py_ssize_t count = p - first;
    if (!count) {
        *value = NAN;
        return start;
    }
    if (*p == mark && mark != WHOLE) {
        const char *fraction = ++p;
        while (is_digit(*p)) digits = 10 * digits + (uint64_t)(*p++ - '0');
        count += p - fraction;
        if (count > 99) return NULL;
        power = (int)(fraction - p);
    }
    for (; count > 19; first++) { /* only leading zeros may go beyond what 64 bits hold */
        if (*first == '0') count--;
        else if (*first != mark) return NULL;
    }
    if ((*p | 0x20) == 'e') {
        int down = p[1] == '-', exponent = 0;
        p += 1 + (down || p[1] == '+');
        if (!is_digit(*p)) return NULL;
        while (is_digit(*p) && exponent < 1000) exponent = 10 * exponent + (*p++ - '0');
        power += down ? -exponent : exponent;
    }
    double size = scale(digits, power);
    *value = size * (1 - 2 * negative); /* a branch here would miss half of the time */
    return isnan(size) ? NULL : p;
}

/* Gives where a cell of text ends, or NULL if its quotes hold a line break. */
static inline const char *skip_text(const char *p, char separator) {
    while (*p == '"') { /* a doubled quote closes one run and opens the next */
        for (p++; *p != '"'; p++)
            if (*p == '\n' || *p == '\r') return NULL;
        p++;
    }
    while (*p != separator && *p != '\n' && *p != '\r') p++;
    return p;
}

/* Gives the size of the text left in `rest`, IRREGULAR, or IRREGULAR - 1 - the column that is not plain. */
static Py_ssize_t read_rows(const char *p, const char *end, char separator, const char *modes, Py_ssize_t columns,
                            double *numbers, Py_ssize_t rows, char *rest) {
    char *out = rest;
    for (Py_ssize_t row = 0; row < rows; row++) {
        double *slot = numbers + row;
        if (p == end) return IRREGULAR;
        for (Py_ssize_t column = 0; column < columns; column++) {
            const char *start = p;
            char mode = modes[column];
            if (mode == TEXT) {
                if (!(p = skip_text(p, separator))) return IRREGULAR;
                memcpy(out, start, (size_t)(p - start));
                out += p - start;
                *out++ = separator;
            } else {
                int quoted = *p == '"';
                p = read_number(p + quoted, mode == separator && !quoted ? WHOLE : mode, slot);
                if (!p || (quoted && *p++ != '"') || (*p != separator && *p != '\n' && *p != '\r'))
                    return IRREGULAR - 1 - column;
                slot += rows;
            }
            if (column == columns - 1) p += *p == '\r';
            if (*p++ != (column == columns - 1 ? '\n' : separator)) return IRREGULAR;
        }
        out[-1] = '\n';
    }
    return p == end ? out - rest : IRREGULAR;
}

static PyObject *read_block(PyObject *self, PyObject *arguments) {
    Py_buffer block, modes, numbers, rest;
    char separator;
    Py_ssize_t rows, plain = 0, size = 0;
    if (!PyArg_ParseTuple(arguments, "y*cy*nw*w*", &block, &separator, &modes, &rows, &numbers, &rest)) return NULL;
    const char *text = block.buf;
    for (Py_ssize_t i = 0; i < modes.len; i++) plain += ((const char *)modes.buf)[i] != TEXT;
    int fits = block.len > 0 && text[block.len - 1] == '\n' && rest.len >= block.len && separator != '\n' &&
               plain > 0 && plain < modes.len && rows >= 0 &&
               rows <= numbers.len / (Py_ssize_t)sizeof(double) / plain && !memchr(modes.buf, '\n', modes.len);
    if (fits) {
        Py_BEGIN_ALLOW_THREADS
        size = read_rows(text, text + block.len, separator, modes.buf, modes.len, numbers.buf, rows, rest.buf);
        Py_END_ALLOW_THREADS
    }
    PyBuffer_Release(&block);
    PyBuffer_Release(&modes);
    PyBuffer_Release(&numbers);
    PyBuffer_Release(&rest);
    return fits ? PyLong_FromSsize_t(size) : PyErr_Format(PyExc_ValueError, "the buffers do not fit the block");
}

static PyMethodDef METHODS[] = {
    {"read", read_block, METH_VARARGS, "Reads the plain numbers of CSV lines."},
    {NULL, NULL, 0, NULL},
};
static struct PyModuleDef MODULE = {PyModuleDef_HEAD_INIT, "_fast_floats", NULL, -1, METHODS};

PyMODINIT_FUNC PyInit__fast_floats(void) {
    fives[0] = 1;
    for (int i = 1; i <= MAX_FIVES; i++) fives[i] = 5 * fives[i - 1];
    return PyModule_Create(&MODULE);
}
