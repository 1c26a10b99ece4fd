/* Compresses made-up prose at several levels, and expands it again. */

#include <string.h>

#include "common.h"
#include "zlib.h"

enum { SIZE = 1 << 17 };

static void write_prose(unsigned char *text, uint32_t *seed) {
    static const char *const words[] = {"the ",   "graph ", "of ",    "calls ", "folds ", "a ",
                                        "field ", "into ",  "every ", "node, ", "and ",   "stops.\n"};
    size_t at = 0;
    while (at < SIZE) {
        uint32_t pick = next_random(seed);
        if (pick % 16 == 0)
            text[at++] = '0' + pick / 16 % 10;
        for (const char *letter = words[pick % 12]; *letter && at < SIZE; letter++)
            text[at++] = *letter;
    }
}

int main(int argc, char **argv) {
    uLong room = compressBound(SIZE), total = 0, crc = 0, adler = 1;
    unsigned char *text = malloc(SIZE), *packed = malloc(room), *unpacked = malloc(SIZE);
    uint32_t seed = 1;
    for (int round = scale_of(argc, argv, 20); round > 0; round--) {
        write_prose(text, &seed);
        for (int level = 1; level <= 7; level += 3) {
            uLongf packed_size = room, size = SIZE;
            require(compress2(packed, &packed_size, text, SIZE, level) == Z_OK, "compress");
            require(uncompress(unpacked, &size, packed, packed_size) == Z_OK, "uncompress");
            require(size == SIZE && memcmp(text, unpacked, SIZE) == 0, "round trip");
            total += packed_size;
            crc = crc32(crc, packed, packed_size);
            adler = adler32(adler, unpacked, size);
        }
    }
    printf("bytes %lu\ncrc32 %08lx\nadler32 %08lx\n", total, crc, adler);
    return 0;
}
