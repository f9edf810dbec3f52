/* The key-value store of parties/crypto/okvs.py: peeling, filling and decoding. */
#include <string.h>

#include "sets.h"

/* `scratch` is 2 × size + 1 zeros. Returns how many keys could be peeled. */
size_t sets_peel(const uint32_t *sparse, size_t keys, size_t size, uint64_t *scratch, int64_t *rows, int64_t *pivots) {
    /* A cell's state sums key × 2³² + 1 over its keys: its load, and the key itself once it is alone. */
    uint64_t *state = scratch, *queue = scratch + size;
    size_t queued = 0, done = 0;
    for (uint64_t key = 0; key < keys; key++)
        for (int i = 0; i < 3; i++) state[sparse[3 * key + i]] += key << 32 | 1;
    for (size_t cell = 0; cell < size; cell++) queue[queued] = cell, queued += (uint32_t)state[cell] == 1;
    for (size_t next = 0; next < queued; next++) {
        uint64_t pivot = queue[next], alone = state[pivot];
        if ((uint32_t)alone != 1) continue;
        rows[done] = (int64_t)(alone >> 32), pivots[done++] = (int64_t)pivot;
        for (int i = 0; i < 3; i++) {
            uint32_t cell = sparse[3 * (alone >> 32) + i];
            queue[queued] = cell, queued += (uint32_t)(state[cell] -= alone) == 1;
        }
    }
    return done;
}

/* The XOR of every subset of each eight dense cells. */
INLINE void sum_subsets(const Store *store, size_t words) {
    for (size_t byte = 0; byte < 8; byte++) {
        uint64_t *sums = store->sums + 256 * byte * words;
        memset(sums, 0, 8 * words);
        for (size_t bit = 0; bit < 8; bit++) {
            const uint64_t *cell = store->cells + (store->size - DENSE + 8 * byte + bit) * words;
            for (size_t subset = 0; subset < 1u << bit; subset++)
                for (size_t w = 0; w < words; w++)
                    sums[(subset + (1u << bit)) * words + w] = sums[subset * words + w] ^ cell[w];
        }
    }
}

typedef uint64_t Wide __attribute__((vector_size(8 * MAX_WORDS)));
typedef uint64_t Narrow __attribute__((vector_size(16)));
typedef struct {
    Wide wide;
    Narrow narrow; /* serves for two words, which would reach a wide vector only through memory */
} Value;

INLINE void add(Value *value, const uint64_t *from, size_t words) {
    Value term = {0};
    if (words == 2) memcpy(&term.narrow, from, 16), value->narrow ^= term.narrow;
    else memcpy(&term.wide, from, 8 * words), value->wide ^= term.wide;
}

INLINE void put(uint64_t *to, const Value *value, size_t words) {
    if (words == 2) memcpy(to, &value->narrow, 16);
    else memcpy(to, &value->wide, 8 * words);
}

INLINE void add_key(Value *value, const Store *store, size_t key, size_t words) {
    uint64_t dense = store->dense[key];
    for (size_t i = 0; i < 3; i++) add(value, store->cells + store->sparse[3 * key + i] * words, words);
    for (size_t byte = 0; byte < 8; byte++)
        add(value, store->sums + (256 * byte + (dense >> 8 * byte & 255)) * words, words);
}

INLINE void decode(const Store *store, size_t keys, uint64_t *out, size_t words) {
    sum_subsets(store, words);
    for (size_t key = 0; key < keys; key++) {
        Value value = {0};
        add_key(&value, store, key, words);
        put(out + key * words, &value, words);
    }
}

/* In reverse order of peeling, no later key's pivot is a cell of a key that is already right. */
INLINE void fill(const Store *store, const uint64_t *values, const int64_t *rows, const int64_t *pivots, size_t count,
                 size_t words) {
    sum_subsets(store, words);
    while (count--) {
        uint64_t *pivot = store->cells + pivots[count] * words;
        Value value = {0};
        add(&value, pivot, words);
        add(&value, values + rows[count] * words, words);
        add_key(&value, store, rows[count], words);
        put(pivot, &value, words);
    }
}

/* A constant width turns each copy into one load. */
INLINE void sets_decode_body(const Store *store, size_t keys, uint64_t *out) {
    if (store->words == 8) decode(store, keys, out, 8);
    else if (store->words == 2) decode(store, keys, out, 2);
    else decode(store, keys, out, store->words);
}

INLINE void sets_fill_body(const Store *store, const uint64_t *values, const int64_t *rows, const int64_t *pivots,
                           size_t count) {
    if (store->words == 8) fill(store, values, rows, pivots, count, 8);
    else if (store->words == 2) fill(store, values, rows, pivots, count, 2);
    else fill(store, values, rows, pivots, count, store->words);
}

WIDEST(sets_decode, (const Store *store, size_t keys, uint64_t *out), (store, keys, out))
WIDEST(sets_fill,
       (const Store *store, const uint64_t *values, const int64_t *rows, const int64_t *pivots, size_t count),
       (store, values, rows, pivots, count))
