/* One loop for each pass that zlib, Lua and SQLite give nothing to do. The argument names the pass. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { TRIPS = 200000 };

static unsigned state = 1;

static unsigned next(void) {
    state = state * 1664525u + 1013904223u;
    return state >> 8;
}

/* Enough work that the function which has it is not inlined. */
#define STIR(x) (x = (x ^ x >> 7) * 31u + (x << 3))
#define STIR8(x) (STIR(x), STIR(x), STIR(x), STIR(x), STIR(x), STIR(x), STIR(x), STIR(x))
#define RARELY_LONG(x) if (x % 4096 == 0) (STIR8(x), STIR8(x), STIR8(x), STIR8(x))

/* A constant that reaches a large callee through a slot. */
static unsigned digits(unsigned number, unsigned base) {
    unsigned sum = 0;
    RARELY_LONG(number);
    for (; number; number /= base) sum += base == 16 ? number & 15 : number % base;
    return sum;
}

static unsigned sroa(void) {
    unsigned sum = 0;
    for (int trip = 0; trip < TRIPS; trip++) {
        struct { unsigned number, base; } job;
        job.base = 10;
        sum += job.base;
        job.base = 16;
        job.number = next();
        sum += digits(job.number, job.base) + digits(sum, job.base);
    }
    return sum;
}

/* Statistics that nothing reads. */
static unsigned last_value, last_hash;

static unsigned globalopt(void) {
    unsigned sum = 0;
    for (int trip = 0; trip < TRIPS; trip++) {
        unsigned value = next();
        last_value = value;
        last_hash = (value ^ sum) * 2654435761u;
        sum += value;
    }
    return sum;
}

/* A method with two implementations. */
struct shape { unsigned (*area)(unsigned); };

static unsigned square(unsigned side) { return side * side; }
static unsigned triangle(unsigned side) { return side * side / 2; }

static unsigned devirt(void) {
    struct shape *shape = malloc(sizeof *shape);
    unsigned sum = 0;
    for (int trip = 0; trip < TRIPS; trip++) {
        if (trip % 1024 == 0) shape->area = next() & 1 ? square : triangle;
        sum += shape->area(sum + trip);
    }
    free(shape);
    return sum;
}

/* A sort with three comparators. */
static int rising(unsigned a, unsigned b) { return a < b; }
static int falling(unsigned a, unsigned b) { return a > b; }
static int by_byte(unsigned a, unsigned b) { return (a & 255) < (b & 255); }

static void sort(unsigned *items, int count, int (*before)(unsigned, unsigned)) {
    if (count < 2) return;
    int split = 0;
    for (int index = 0; index < count; index++) {
        if (index == count - 1 || before(items[index], items[count - 1])) {
            unsigned item = items[index];
            items[index] = items[split];
            items[split++] = item;
        }
    }
    sort(items, split - 1, before);
    sort(items + split, count - split, before);
}

static unsigned specialize(void) {
    unsigned items[3][256], sum = 0;
    for (int trip = 0; trip < TRIPS / 4096; trip++) {
        for (int index = 0; index < 3 * 256; index++) items[index / 256][index % 256] = next();
        sort(items[0], 256, rising);
        sort(items[1], 256, falling);
        sort(items[2], 256, by_byte);
        sum += items[0][0] + items[1][0] + items[2][0];
    }
    return sum;
}

/* A parameter that only goes round a recursion. */
static unsigned leaves(int depth, unsigned path) {
    return depth < 2 ? 1 : leaves(depth - 1, path * 31 + 1) + leaves(depth - 2, path * 31 + 2);
}

static unsigned deadargs(void) { return leaves(26, next()); }

/* A block that goes to a large callee, and one that a small constructor makes. */
struct pair { unsigned first, second; };

static void mix(struct pair *pair) {
    RARELY_LONG(pair->first);
    pair->second += pair->first;
}

static unsigned heap2stack(void) {
    unsigned sum = 0;
    for (int trip = 0; trip < TRIPS; trip++) {
        struct pair *pair = malloc(sizeof *pair);
        pair->first = next();
        pair->second = sum;
        mix(pair);
        mix(pair);
        sum = pair->second;
        free(pair);
    }
    return sum;
}

static struct pair *new_pair(unsigned first, unsigned second) {
    struct pair *pair = malloc(sizeof *pair);
    pair->first = first;
    pair->second = second;
    return pair;
}

static unsigned unbox(void) {
    unsigned sum = 0;
    for (int trip = 0; trip < TRIPS; trip++) {
        struct pair *pair = new_pair(next(), sum);
        sum = pair->first + pair->second;
        free(pair);
    }
    return sum;
}

/* A loop written as a recursion. */
static unsigned divisor(unsigned a, unsigned b) { return b ? divisor(b, a % b) : a; }

static unsigned tail_recursion(void) {
    unsigned sum = 0;
    for (int trip = 0; trip < TRIPS / 4; trip++) sum += divisor(next(), trip);
    return sum;
}

/* A branch that cannot be predicted. */
static unsigned if_convert(void) {
    unsigned sum = 0;
    for (int trip = 0; trip < TRIPS; trip++) {
        unsigned value = next();
        if (value & 4096) value = 7;
        sum += value;
    }
    return sum;
}

/* An assignment of a record. */
static struct record { unsigned words[16]; } records[64];

static unsigned small_copies(void) {
    for (int trip = 0; trip < TRIPS; trip++) {
        records[trip & 63].words[0] += trip;
        records[(trip + 1) & 63] = records[trip & 63];
    }
    return records[0].words[0];
}

static const struct { const char *pass; unsigned (*run)(void); } loops[] = {
    {"sroa", sroa},
    {"globalopt", globalopt},
    {"devirt", devirt},
    {"specialize", specialize},
    {"deadargs", deadargs},
    {"heap2stack", heap2stack},
    {"unbox", unbox},
    {"tail-recursion", tail_recursion},
    {"if-convert", if_convert},
    {"small-copies", small_copies},
};

int main(int argc, char **argv) {
    for (size_t index = 0; argc == 2 && index < sizeof loops / sizeof *loops; index++) {
        if (strcmp(argv[1], loops[index].pass) == 0) {
            printf("%u\n", loops[index].run());
            return 0;
        }
    }
    return 1;
}
