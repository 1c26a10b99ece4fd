/* Compresses made-up text, and expands it again. */

#include <string.h>

#include "bzlib.h"
#include "common.h"

enum { SIZE = 1 << 16, ROOM = 2 * SIZE };

/* Without stdio, the library leaves this to its user. */
void bz_internal_error(int code) { exit(code); }

int main(int argc, char **argv) {
    char *text = malloc(SIZE), *packed = malloc(ROOM), *unpacked = malloc(SIZE);
    uint32_t seed = 1;
    uint64_t total = 0, hash = 0;
    for (int round = scale_of(argc, argv, 40); round > 0; round--) {
        for (int at = 0; at < SIZE; at++) {
            uint32_t pick = next_random(&seed);
            text[at] = at >= 64 && pick % 8 ? text[at - 64] : 'a' + pick / 8 % 20;
        }
        unsigned packed_size = ROOM, size = SIZE;
        require(BZ2_bzBuffToBuffCompress(packed, &packed_size, text, SIZE, 1, 0, 0) == BZ_OK, "compress");
        require(BZ2_bzBuffToBuffDecompress(unpacked, &size, packed, packed_size, round % 2, 0) == BZ_OK,
                "decompress");
        require(size == SIZE && memcmp(text, unpacked, SIZE) == 0, "round trip");
        total += packed_size;
        for (unsigned at = 0; at < packed_size; at++)
            hash = mix(hash, (unsigned char)packed[at]);
    }
    printf("bytes %lu\nhash %016lx\n", total, hash);
    return 0;
}
