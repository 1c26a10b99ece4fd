/* checked.rs, as a front end for a safe language hands it on: a range is an object with a `next`, each
   access compares its index with a length that it loads, and a failure calls a function that never returns. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SLICE(type) struct { type *start; size_t length; }
typedef struct { size_t n; SLICE(int32_t) a, b, c; SLICE(uint8_t) p, q; SLICE(float) x, y; SLICE(double) u, v; } Arrays;

_Noreturn static void out_of_bounds(size_t index, size_t length) {
    printf("index %zu is not below %zu\n", index, length);
    abort();
}

static size_t checked(size_t index, size_t length) {
    if (index >= length) out_of_bounds(index, length);
    return index;
}

typedef struct { size_t start, end; } Range;

static _Bool next(Range *range, size_t *item) {
    if (range->start >= range->end) return 0;
    *item = range->start++;
    return 1;
}

#define AT(slice, index) (slice).start[checked(index, (slice).length)]
#define FOR(i, from, to) size_t i; for (Range range = {from, to}; next(&range, &i);)

static uint64_t dot(Arrays *s, int32_t k) {
    uint32_t total = k;
    FOR(i, 0, s->n) total += (uint32_t)AT(s->a, i) * AT(s->b, i);
    return (int32_t)total;
}

static uint64_t add(Arrays *s, int32_t k) {
    FOR(i, 0, s->n) AT(s->c, i) = (uint32_t)AT(s->a, i) + AT(s->b, i) + k;
    return 0;
}

static uint64_t saxpy(Arrays *s, int32_t k) {
    float factor = k & 1 ? 0.5f : -0.5f;
    FOR(i, 0, s->y.length) AT(s->y, i) += factor * AT(s->x, i);
    return 0;
}

static uint64_t brighten(Arrays *s, int32_t k) {
    FOR(i, 0, s->p.length) {
        uint32_t level = AT(s->p, i) + (uint8_t)k;
        AT(s->q, i) = level > 255 ? 255 : level;
    }
    return 0;
}

static uint64_t count(Arrays *s, int32_t k) {
    uint64_t found = 0;
    FOR(i, 0, s->n) if (AT(s->p, i) == (uint8_t)k) found++;
    return found;
}

static uint64_t smooth(Arrays *s, int32_t k) {
    double weight = k;
    FOR(i, 1, s->n - 1) AT(s->v, i) = (AT(s->u, i - 1) + AT(s->u, i) + AT(s->u, i + 1)) * weight;
    return 0;
}

static uint64_t reverse(Arrays *s, int32_t k) {
    FOR(i, 0, s->n) AT(s->c, i) = AT(s->a, s->n - 1 - i) ^ k;
    return 0;
}

static uint64_t histogram(Arrays *s, int32_t k) {
    FOR(i, 0, s->n) {
        size_t bin = AT(s->p, i);
        AT(s->c, bin) = (uint32_t)AT(s->c, bin) + 1;
    }
    return 0;
}

static uint64_t (*const kernels[])(Arrays *, int32_t) = {dot, add, saxpy, brighten, count, smooth, reverse, histogram};

static void *allocate(size_t count, size_t size) { return malloc(count * size); }

#define NOISE(slice, first, shift) {                                \
        (slice).start = allocate(n, sizeof *(slice).start);         \
        (slice).length = n;                                         \
        uint32_t seed = first;                                      \
        FOR(i, 0, n) (slice).start[i] = (seed = seed * 1664525 + 1013904223) >> shift; \
    }

int main(int argc, char **argv) {
    uint64_t (*kernel)(Arrays *, int32_t) = kernels[checked(atoi(argv[1]), 8)];
    size_t n = 2001 + argc;
    Arrays s;
    s.n = n;
    NOISE(s.a, 1, 0) NOISE(s.b, 2, 0) NOISE(s.c, 3, 0) NOISE(s.p, 4, 24) NOISE(s.q, 5, 24)
    NOISE(s.x, 6, 24) NOISE(s.y, 7, 24) NOISE(s.u, 8, 24) NOISE(s.v, 9, 24)
    uint64_t hash = 0;
    for (int32_t round = 0; round < 20000; round++) hash = hash * 31 + kernel(&s, round);
    FOR(i, 0, n) {
        uint64_t words[4] = {AT(s.c, i), AT(s.q, i)};
        memcpy(&words[2], &AT(s.y, i), 4);
        memcpy(&words[3], &AT(s.v, i), 8);
        for (int word = 0; word < 4; word++) hash = (hash ^ words[word]) * 0x100000001b3ul;
    }
    printf("%lx\n", hash);
    return 0;
}
