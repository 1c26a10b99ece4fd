/* The frame for the loops that `bench slowdowns` generates. Each run prints its time and a checksum. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

/* About how many iterations each run makes. */
#define WORK 200000
#define EACH(i) for (int i = 0; i < n; i++)

typedef void Kernel(int n, int d, int most);

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

static uint64_t digest(uint64_t hash, const void *data, size_t bytes) {
    for (size_t i = 0; i < bytes; i++) hash = hash * 31 + ((const uint8_t *)data)[i];
    return hash;
}

/* Each round stores an element just before the loop loads it, as a program that builds its input does. */
#define KERNEL(name, depth, ...)                                                             \
    static void name(int n, int d, int most) {                                               \
        int size = (depth > 1 ? n : 5) * n + 64, rounds = WORK / (depth > 1 ? n * n + 2 : n + 2); \
        T *a = malloc(size * sizeof(T)), *b = malloc(size * sizeof(T)), *c = malloc(size * sizeof(T)), s = 0; \
        uint32_t seed = 1;                                                                   \
        for (int i = 0; i < size; i++) a[i] = c[i] = b[i] = ((seed = seed * 1664525 + 1013904223) >> 24) % most; \
        double start = now();                                                                \
        for (int round = 0; round < rounds; round++) {                                       \
            b[0] = round & 7;                                                                \
            __VA_ARGS__                                                                      \
        }                                                                                    \
        long time = now() - start;                                                           \
        printf("%ld %lx\n", time, digest(digest(0, &s, sizeof s), a, size * sizeof(T)));     \
        free(a), free(b), free(c);                                                           \
    }

static int run(Kernel *const *kernels, const int *lengths, int d) {
    for (; *kernels; kernels++)
        for (const int *n = lengths; *n; n++) (*kernels)(*n, d, 10), (*kernels)(*n, d, 100);
    return 0;
}
