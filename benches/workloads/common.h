/* What the workloads share. Each reads no input, scales with its one argument and prints checksums. */

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

static int scale_of(int argc, char **argv, int usual) {
    return argc > 1 ? atoi(argv[1]) : usual;
}

static void require(int holds, const char *what) {
    if (!holds) {
        fprintf(stderr, "failed: %s\n", what);
        exit(1);
    }
}

/* Marsaglia's xorshift. */
static inline uint32_t next_random(uint32_t *state) {
    *state ^= *state << 13;
    *state ^= *state >> 17;
    *state ^= *state << 5;
    return *state;
}

/* One step of FNV-1a. */
static inline uint64_t mix(uint64_t hash, uint64_t value) {
    return (hash ^ value) * 0x100000001b3;
}
