/* A run-time system for generated programs: it catches traps, unwinds to Cranelift's handlers, and
   has a collector that moves every object at every allocation. It reads an image (see image.rs)
   from standard input, and prints the result and the trap code of each call. With an argument it
   also gives the program a device, and prints its accesses. */

#define _GNU_SOURCE
#include "device.c"

#include <math.h>
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

/* A frame pointer leads to the caller's, and RETURN_ADDRESS words above that to the return address.
   RESUME enters a handler, with the payload in Cranelift's first payload register. */
#if defined(__x86_64__)
#define RETURN_ADDRESS 1
#define TRAP_PC(context, signal) (context)->uc_mcontext.gregs[REG_RIP]
#define RESUME(pc, sp, fp, payload) \
    asm volatile("mov %1, %%rsp; mov %2, %%rbp; jmp *%0" ::"c"(pc), "S"(sp), "D"(fp), "a"(payload))
#elif defined(__aarch64__)
#define RETURN_ADDRESS 1
#define TRAP_PC(context, signal) (context)->uc_mcontext.pc
#define RESUME(pc, sp, fp, payload) \
    asm volatile("mov x0, %3; mov sp, %1; mov x29, %2; br %0" ::"r"(pc), "r"(sp), "r"(fp), "r"(payload) : "x0")
#elif defined(__riscv)
#define RETURN_ADDRESS 1
#define TRAP_PC(context, signal) (context)->uc_mcontext.__gregs[REG_PC]
#define RESUME(pc, sp, fp, payload) \
    asm volatile("mv a0, %3; mv sp, %1; mv s0, %2; jr %0" ::"r"(pc), "r"(sp), "r"(fp), "r"(payload) : "a0", "s0")
#elif defined(__s390x__)
#define RETURN_ADDRESS 14
/* These two signals come after their instruction, whose last byte Cranelift records. */
#define TRAP_PC(context, signal) ((context)->uc_mcontext.psw.addr - (signal == SIGILL || signal == SIGFPE))
#define RESUME(pc, sp, fp, payload) \
    asm volatile("lgr %%r6, %2; lgr %%r15, %1; br %0" ::"a"(pc), "r"(sp), "r"(payload) : "r6")
#endif

typedef struct { long at, code; } Trap;
typedef struct { long at, frame, tag, to; } Handler;
typedef struct { long at, below_frame; } Root;

enum { MOST = 1 << 16 };
static Trap traps[MOST];
static Handler handlers[MOST];
static Root roots[MOST];
static int trap_count, handler_count, root_count;

static char *image;
static long image_size;
static sigjmp_buf after_trap;

static void fail(const char *cause) {
    printf("%s\n", cause);
    fflush(stdout);
    _exit(1);
}

static void on_signal(int signal, siginfo_t *info, void *context) {
    if (is_device_signal(signal, info, context)) return;
    long at = (char *)TRAP_PC((ucontext_t *)context, signal) - image;
    for (int i = 0; i < trap_count; i++)
        if (traps[i].at == at) siglongjmp(after_trap, traps[i].code);
    fail(strsignal(signal));
}

/* Visits each call that is under way in the image, innermost first, from the frame pointer of a
   function that one of them has called. */
#define FOR_EACH_CALL(at, fp) \
    for (long at; at = fp[RETURN_ADDRESS] - (uintptr_t)image, fp = (uintptr_t *)*fp, 0 <= at && at < image_size;)

static void unwind(uintptr_t *fp, long tag, long payload) {
    FOR_EACH_CALL(at, fp)
        for (Handler *handler = handlers; handler < handlers + handler_count; handler++)
            if (handler->at == at && (handler->tag == tag || handler->tag < 0))
                RESUME(image + handler->to, (char *)fp - handler->frame, fp, payload);
    fail("nothing catches an exception");
}

/* A managed object. The program sees the part from `next` on. */
typedef struct { void *moved, *next; long numbers[3]; } Object;

/* New objects and copies go round a ring, so that a stale reference meets rubbish for a long time. */
enum { RING = 1 << 16 };
static Object ring[RING];
static unsigned long oldest, newest;

static void forward(void **reference) {
    if (!*reference) return;
    Object *object = (Object *)((char *)*reference - sizeof(void *));
    if (object < ring || object >= ring + RING) fail("a root is no reference");
    if (!object->moved) {
        Object *copy = memcpy(&ring[newest++ % RING], object, sizeof *object);
        object->moved = &copy->next;
    }
    *reference = object->moved;
}

static void *collect_and_allocate(uintptr_t *fp) {
    unsigned long survivors = newest;
    FOR_EACH_CALL(at, fp)
        for (Root *root = roots; root < roots + root_count; root++)
            if (root->at == at) forward((void **)((char *)fp - root->below_frame));
    for (unsigned long scan = survivors; scan < newest; scan++) forward(&ring[scan % RING].next);
    for (; oldest < survivors; oldest++) memset(&ring[oldest % RING], 0xdb, sizeof(Object));
    return &((Object *)memset(&ring[newest++ % RING], 0, sizeof(Object)))->next;
}

/* Zeroed memory that ends at an unmapped page, and begins after one if it is whole pages. */
static char *map_between_guards(long size) {
    long page = getpagesize(), inside = (size + page - 1) / page * page;
    char *start = (char *)mmap(0, inside + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) + page;
    mprotect(start, inside, PROT_READ | PROT_WRITE);
    return start + inside - size;
}

#define IMPORT(name) {#name, name}
#define MATH(name) IMPORT(name), IMPORT(name##f)
typedef struct { const char *name; void *address; } Import;
static const Import imports[] = {
    IMPORT(unwind), IMPORT(collect_and_allocate), IMPORT(map_between_guards),
    IMPORT(malloc), IMPORT(calloc), IMPORT(realloc), IMPORT(free),
    IMPORT(memcpy), IMPORT(memmove), IMPORT(memset), IMPORT(memcmp), IMPORT(qsort),
    IMPORT(snprintf), IMPORT(strtoull), IMPORT(_setjmp), IMPORT(longjmp),
    MATH(ceil), MATH(floor), MATH(trunc), MATH(nearbyint), MATH(fma),
    MATH(fabs), MATH(round), MATH(rint), MATH(sqrt), MATH(exp), MATH(log), MATH(sin),
    MATH(fmin), MATH(fmax), MATH(copysign), MATH(pow), MATH(fmod),
    IMPORT(strlen), IMPORT(strnlen), IMPORT(strchr), IMPORT(memchr), IMPORT(strcmp), IMPORT(strncmp),
};

/* With a device, these take the place of any others. */
static const Import device_imports[] = {
    {"mmap", device_mmap}, {"memcpy", device_memmove}, {"memmove", device_memmove}, {"memset", device_memset},
    {"handlers_data", DEVICE + HANDLERS_DATA}, IMPORT(signal), IMPORT(labs),
};
static int has_device;

static char *find_import(const char *name) {
    for (unsigned i = 0; has_device && i < sizeof device_imports / sizeof *device_imports; i++)
        if (!strcmp(device_imports[i].name, name)) return device_imports[i].address;
    for (unsigned i = 0; i < sizeof imports / sizeof *imports; i++)
        if (!strcmp(imports[i].name, name)) return imports[i].address;
    printf("%s: ", name);
    fail("no such import");
    return 0;
}

static void set_pointer(long at, char *pointer) { memcpy(image + at, &pointer, sizeof pointer); }

static void call(long at, long argument) {
    int trap = sigsetjmp(after_trap, 1);
    long result = trap ? 0 : ((long (*)(long, void *))(image + at))(argument, DEVICE);
    printf("%ld %d\n", result, trap);
}

int main(int argument_count, char **arguments) {
    long code_size, constant_size, at, x;
    char kind[16], name[64];
    if (scanf("%ld %ld %ld:", &code_size, &constant_size, &image_size) != 3) fail("no image");
    image = mmap(0, image_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    long data_size = image_size - constant_size;
    if (fread(image, 1, code_size, stdin) != code_size || fread(image + constant_size, 1, data_size, stdin) != data_size)
        fail("the image is cut short");

    struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO};
    int signals[] = {SIGILL, SIGFPE, SIGSEGV, SIGBUS, SIGTRAP};
    for (unsigned i = 0; i < sizeof signals / sizeof *signals; i++) sigaction(signals[i], &action, 0);
    alarm(15);
    if ((has_device = argument_count > 1)) map_device();

    while (scanf("%15s %ld %ld", kind, &at, &x) == 3) {
        Handler handler = {at, x};
        if (trap_count == MOST || handler_count == MOST || root_count == MOST) fail("a table is full");
        if (!strcmp(kind, "trap")) traps[trap_count++] = (Trap){at, x};
        else if (!strcmp(kind, "root")) roots[root_count++] = (Root){at, x};
        else if (!strcmp(kind, "address")) set_pointer(at, image + x);
        else if (!strcmp(kind, "import") && scanf("%63s", name) == 1) set_pointer(at, find_import(name) + x);
        else if (!strcmp(kind, "handler") && scanf("%ld %ld", &handler.tag, &handler.to) == 2) handlers[handler_count++] = handler;
        else if (!strcmp(kind, "call")) {
            mprotect(image, constant_size, PROT_READ | PROT_EXEC);
            __builtin___clear_cache(image, image + code_size);
            call(at, x);
        } else fail("a table is malformed");
    }
    if (has_device) report_device();
    return 0;
}
