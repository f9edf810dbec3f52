/* The loops of field.c, for one width of vector. The includer defines NAME, TARGET, LANES, V, and the operations. */

#define INLINE static inline __attribute__((always_inline, target(TARGET)))

typedef struct {
    V low, middle, high;
} NAME(Sum); /* of products, not yet reduced */

INLINE void NAME(add_product)(NAME(Sum) *sum, V a, V b) {
    sum->low ^= CLMUL(a, b, 0x00), sum->high ^= CLMUL(a, b, 0x11);
    sum->middle ^= CLMUL(a, b, 0x01) ^ CLMUL(a, b, 0x10);
}

/* Folds the top word down twice, by X¹²⁸ = X⁷ + X² + X + 1. */
INLINE V NAME(reduce)(NAME(Sum) sum) {
    const V modulus = SPREAD(_mm_set_epi64x(0, 0x87));
    const V middle = sum.middle ^ WORD_UP(sum.high) ^ CLMUL(sum.high, modulus, 0x01);
    return sum.low ^ WORD_UP(middle) ^ CLMUL(middle, modulus, 0x01);
}

INLINE V NAME(load)(const Block *from) {
    V value;
    memcpy(&value, from, sizeof value);
    return value;
}

/* Each loop does whole vectors from `at` on, and returns where it stopped. */
__attribute__((target(TARGET))) static size_t NAME(combine)(const Block *factors, size_t terms, const Block *rows,
                                                            Block *out, size_t at, size_t count) {
    for (; at + LANES <= count; at += LANES) {
        NAME(Sum) sum = {0};
        for (size_t term = 0; term < terms; term++)
            NAME(add_product)(&sum, NAME(load)(rows + term * count + at), SPREAD((__m128i)factors[term]));
        const V total = NAME(reduce)(sum);
        memcpy(out + at, &total, sizeof total);
    }
    return at;
}

INLINE void NAME(draw)(const Code *code, uint64_t number, V drawn[DRAWN]) {
    Block numbers[LANES];
    for (int lane = 0; lane < LANES; lane++) numbers[lane] = (Block){lane, 0};
    const V first = NAME(load)(numbers) + SPREAD(_mm_set_epi64x(0, (int64_t)number));
    V state[DRAWN];
    for (int i = 0; i < DRAWN; i++) state[i] = first ^ SPREAD(_mm_set_epi64x(i, 0)) ^ SPREAD(code->round[0]);
    for (int r = 1; r < 10; r++)
        for (int i = 0; i < DRAWN; i++) state[i] = AES(state[i], SPREAD(code->round[r]));
    for (int i = 0; i < DRAWN; i++) drawn[i] = AES_LAST(state[i], SPREAD(code->round[10]));
}

/* The entry of the secret that a lane's term takes, from that lane's last two drawn blocks. */
#define ENTRY(lane) \
    (__m128i) code->secret[(((const Place *)(drawn + TERMS + term / 8))[8 * lane + term % 8] & code->mask) * vectors + vector]

INLINE size_t NAME(encode_vectors)(const Code *code, Block *out, size_t at, size_t count, size_t vectors) {
    while (at + LANES <= count) {
        V batch[BATCH][DRAWN]; /* drawn first, so that the reads of the secret can start early */
        const size_t steps = (count - at) / LANES < BATCH ? (count - at) / LANES : BATCH;
        for (size_t step = 0; step < steps; step++) NAME(draw)(code, code->first + at + step * LANES, batch[step]);
        for (size_t step = 0; step < steps; step++, at += LANES) {
            const V *drawn = batch[step];
            NAME(Sum) sums[2] = {0};
            for (int term = 0; term < TERMS; term++)
                for (size_t vector = 0; vector < vectors; vector++)
                    NAME(add_product)(sums + vector, drawn[term], JOIN(ENTRY));
            for (size_t vector = 0; vector < vectors; vector++) {
                const V total = NAME(reduce)(sums[vector]) ^ NAME(load)(out + vector * count + at);
                memcpy(out + vector * count + at, &total, sizeof total);
            }
        }
    }
    return at;
}

__attribute__((target(TARGET))) static size_t NAME(encode)(const Code *code, Block *out, size_t at, size_t count) {
    return code->vectors == 1 ? NAME(encode_vectors)(code, out, at, count, 1)
                              : NAME(encode_vectors)(code, out, at, count, 2);
}

#undef INLINE
#undef ENTRY
#undef NAME
#undef TARGET
#undef LANES
#undef V
#undef SPREAD
#undef JOIN
#undef WORD_UP
#undef CLMUL
#undef AES
#undef AES_LAST
