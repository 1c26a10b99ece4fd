/* A collector's scan: is the object among the words from here up to the mark? */
static long *bottom;
void set_bottom(long *mark) { bottom = mark; }
long make(void) { return 0x5eed5eed; }
void lend(long *slot) {}
int is_rooted(void) {
    for (volatile long *word = __builtin_frame_address(0); word < bottom; word++)
        if (*word == 0x5eed5eed) return 1;
    return 0;
}
