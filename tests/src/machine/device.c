/* A device for runner.c: one page that is protected, so that each access to it faults. The handler
   records the access, opens the page, and lets one instruction run. It behaves as plain memory, so
   that a program takes the same path whether or not Cranelift forwards a load. See watch.rs. */

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

#define DEVICE ((unsigned char *)0x70000000)
enum { DEVICE_SIZE = 4096, MAPPED = 512, HANDLERS_DATA = 1536, BUFFERS = 2048, MOST_ACCESSES = 1 << 14 };

static struct { const char *kind; long offset, size; } accesses[MOST_ACCESSES];
static int access_count;

static void fail(const char *cause);

static int is_in_device(const void *address) {
    return (unsigned long)((const unsigned char *)address - DEVICE) < DEVICE_SIZE;
}

static void open_device(int is_open) {
    mprotect(DEVICE, DEVICE_SIZE, is_open ? PROT_READ | PROT_WRITE : PROT_NONE);
}

static void record(const char *kind, const void *address, long size) {
    if (!is_in_device(address)) return;
    if (access_count == MOST_ACCESSES) fail("too many accesses");
    accesses[access_count].kind = kind;
    accesses[access_count].offset = (const unsigned char *)address - DEVICE;
    accesses[access_count++].size = size;
}

/* All but the data of the signal handler, which is zeros, starts with a pattern. */
static void map_device(void) {
    if (mmap(DEVICE, DEVICE_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != DEVICE)
        fail("the device's address is taken");
    for (unsigned at = 0; at < DEVICE_SIZE; at++)
        if (at < HANDLERS_DATA || at >= BUFFERS) DEVICE[at] = at * 2654435761u >> 13;
    open_device(0);
}

/* Prints the accesses, and a hash of what they have left. */
static void report_device(void) {
    unsigned long hash = 0;
    for (int i = 0; i < access_count; i++) printf("%s %ld %ld\n", accesses[i].kind, accesses[i].offset, accesses[i].size);
    open_device(1);
    for (int at = 0; at < DEVICE_SIZE; at++) hash = hash * 31 + DEVICE[at];
    printf("%ld\n", hash);
}

static void *device_mmap(void) { return DEVICE + MAPPED; }

/* The C library touches some bytes twice, so its calls are recorded whole. */
static void *device_memmove(void *to, const void *from, size_t size) {
    if (size) record("read-call", from, size), record("write-call", to, size);
    open_device(1);
    memmove(to, from, size);
    open_device(0);
    return to;
}

static void *device_memset(void *to, int byte, size_t size) {
    if (size) record("write-call", to, size);
    open_device(1);
    memset(to, byte, size);
    open_device(0);
    return to;
}

#if defined(__x86_64__)
enum { TRAP_FLAG = 0x100, FAULT_IS_WRITE = 2 };

/* Decodes as much of an instruction as tells its size in memory, which is 0 unless it works on
   integers, and whether it reads what it writes. */
static int decode(const unsigned char *code, int *updates) {
    int size = 4;
    for (; *code == 0x66 || *code == 0xf0 || *code == 0xf2 || *code == 0xf3; code++)
        if (*code == 0x66) size = 2;
    if (*code >> 4 == 4 && *code++ & 8) size = 8;
    *updates = 0;
    switch (*code) {
    case 0x0f: /* Of these, only movzx and movsx. */
        return (code[1] & 0xf6) == 0xb6 ? 1 + (code[1] & 1) : 0;
    case 0x62: case 0xc4: case 0xc5: /* EVEX and VEX */
        return 0;
    case 0x63: /* movsxd */
        return 4;
    case 0x88: case 0x89: case 0xc6: case 0xc7: /* mov */
        break;
    default:
        *updates = 1;
    }
    return *code & 1 ? size : 1;
}

/* Deals with a signal that is the device's doing, and says whether it was. */
static int is_device_signal(int signal, siginfo_t *info, ucontext_t *context) {
    greg_t *registers = context->uc_mcontext.gregs;
    if (signal == SIGSEGV && is_in_device(info->si_addr)) {
        int updates, size = decode((unsigned char *)registers[REG_RIP], &updates);
        int writes = registers[REG_ERR] & FAULT_IS_WRITE;
        if (!writes || updates) record("read", info->si_addr, size);
        if (writes) record("write", info->si_addr, size);
    } else if (signal != SIGTRAP || !(registers[REG_EFL] & TRAP_FLAG)) {
        return 0;
    }
    registers[REG_EFL] ^= TRAP_FLAG;
    open_device(signal == SIGSEGV);
    return 1;
}
#else
static int is_device_signal(int signal, siginfo_t *info, ucontext_t *context) { return 0; }
#endif
