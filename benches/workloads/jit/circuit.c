/* A simulator of hardware, as its JIT writes one cycle: no loop, every signal in memory and worked on
   in 64 bits, and each change of a register added to a log that may have to grow. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct { uint32_t place; uint16_t mask, width; uint64_t value; } Change;
typedef struct Log { Change *changes; uint32_t count, capacity; void (*add)(struct Log *, uint32_t, uint64_t); } Log;

#ifdef HOST
void cycle(uint32_t *registers, uint32_t *wires, Log *log);

static void add(Log *log, uint32_t place, uint64_t value) {
    log->changes = realloc(log->changes, (log->capacity += 8) * sizeof(Change));
    log->changes[log->count++] = (Change){place, 0, 4, value};
}

int main(int argc, char **argv) {
    static uint32_t registers[64] = {1, 2, 3}, wires[256];
    Log log = {0, 0, 0, add};
    uint32_t sum = 0;
    for (int left = atoi(argv[1]); left; left--, log.count = 0) {
        cycle(registers, wires, &log);
        for (Change *change = log.changes; change < log.changes + log.count; change++)
            sum = sum * 31 + change->width + (registers[change->place] = change->value);
    }
    printf("%u\n", sum);
}
#else
#define R(n) ((uint64_t)registers[n])
#define W(n) ((uint64_t)wires[n])
#define SET(n, bits, value) wires[n] = (value) & ((1ul << bits) - 1)
#define WRITE(n, expression) \
    if (log->count >= log->capacity) rarely(), log->add(log, n, (expression) & 0xffffffff); \
    else { \
        uint64_t value = (expression) & 0xffffffff; \
        Change *change = &log->changes[log->count++]; \
        change->place = n, change->mask = 0, change->width = 4, change->value = value; \
    }
#define STAGE(s, w) \
    SET(w, 32, R(s) * 0x9e3779b1 + R(s + 1)); \
    SET(w + 1, 5, W(w) >> 7); \
    SET(w + 2, 3, W(w) >> 12); \
    wires[w + 3] = 0, wires[w + 4] = 0, wires[w + 5] = 0, wires[w + 6] = 0; \
    if ((W(w) >> 3 & 1) & (W(w + 2) == 5) & (W(w + 1) > R(s + 2))) rarely(), wires[w + 4] = 1; \
    SET(w + 7, 32, W(w + 4) ? ~W(w) : W(w) ^ registers[W(w + 1) < 31 ? W(w + 1) : 31]); \
    WRITE(s + 1, W(w + 7)) \
    WRITE(s + 2, W(w + 1) + W(w + 3))

/* Marks the blocks that the JIT would mark as cold. */
static void rarely(void) {}

void cycle(uint32_t *registers, uint32_t *wires, Log *log) {
    STAGE(0, 0) STAGE(2, 8) STAGE(4, 16) STAGE(6, 24) STAGE(8, 32) STAGE(10, 40) STAGE(12, 48) STAGE(14, 56)
}
#endif
