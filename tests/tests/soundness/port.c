/* What a program that was lowered for x86-64 expects of the C library, on other processors. It covers
   the calls that the corpus makes in a run. */

#include <ctype.h>
#include <endian.h>
#include <locale.h>
#include <math.h>
#include <setjmp.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The program's va_list is x86-64's, with every argument in the overflow area. */
typedef struct { uint32_t integers, floats; uint64_t overflow; } Arguments;

int __wrap_vfprintf(FILE *file, const char *format, Arguments *arguments) {
    const uint64_t *next = (uint64_t *)le64toh(arguments->overflow);
    int total = 0;
    while (*format) {
        size_t length = *format == '%' ? 2 + strspn(format + 1, "-+ #.0123456789lz") : strcspn(format, "%");
        char piece[length + 1], conversion = format[length - 1];
        *(char *)__builtin_mempcpy(piece, format, length) = 0;
        union { uint64_t word; double real; } value = {0};
        if (*format == '%' && conversion != '%') value.word = le64toh(*next++);
        total += strchr("aAeEfgG", conversion) ? fprintf(file, piece, value.real) : fprintf(file, piece, value.word);
        format += length;
    }
    return total;
}

int __wrap_vsnprintf(char *buffer, size_t size, const char *format, Arguments *arguments) {
    FILE *file = fmemopen(buffer, size, "w");
    int total = __wrap_vfprintf(file, format, arguments);
    fclose(file);
    return total;
}

#ifdef __riscv
/* A jmp_buf is larger here, so each of the program's stands for one elsewhere. */
void *larger_buffer(void *key) {
    static struct Entry { jmp_buf buffer; void *key; struct Entry *next; } *first;
    for (struct Entry *entry = first; entry; entry = entry->next)
        if (entry->key == key) return entry;
    struct Entry *entry = malloc(sizeof *entry);
    entry->key = key, entry->next = first;
    return first = entry;
}

asm(".text; .globl __wrap__setjmp; __wrap__setjmp:"
    "addi sp, sp, -16; sd ra, 0(sp); call larger_buffer; ld ra, 0(sp); addi sp, sp, 16; tail __real__setjmp");

void __wrap_longjmp(void *key, int code) { _longjmp(larger_buffer(key), code); }
#endif

#ifdef __s390x__
#define LITTLE(pointer) htole64((uint64_t)(pointer))

/* The linker sends the C library's own uses of a wrapped name here too, so the program gets its
   streams by other names. */
uint64_t little_stdin, little_stdout, little_stderr;

#define CTYPE(name, type, swap)                                                     \
    type **__real_##name(void);                                                     \
    uint64_t *__wrap_##name(void) {                                                 \
        static type table[384];                                                     \
        static uint64_t middle;                                                     \
        for (int c = -128; !middle && c < 256; c++) table[c + 128] = swap((*__real_##name())[c]); \
        middle = LITTLE(table + 128);                                               \
        return &middle;                                                             \
    }
/* The C library keeps each class at the same place in memory in both byte orders. */
CTYPE(__ctype_b_loc, uint16_t, )
CTYPE(__ctype_tolower_loc, int32_t, htole32)
CTYPE(__ctype_toupper_loc, int32_t, htole32)

double __real_strtod(const char *, char **);
double __wrap_strtod(const char *text, uint64_t *end) {
    char *rest;
    double value = __real_strtod(text, &rest);
    *end = LITTLE(rest);
    return value;
}

double __real_frexp(double, int *);
double __wrap_frexp(double value, int *exponent) {
    double fraction = __real_frexp(value, exponent);
    *exponent = htole32(*exponent);
    return fraction;
}

uint64_t *__wrap_localeconv(void) {
    static uint64_t decimal_point;
    decimal_point = LITTLE(".");
    return &decimal_point;
}

void swap_addresses(void);
int __real_main(int, uint64_t *);
int __wrap_main(int argc, uint64_t *argv) {
    little_stdin = LITTLE(stdin), little_stdout = LITTLE(stdout), little_stderr = LITTLE(stderr);
    for (int i = 0; i < argc; i++) argv[i] = LITTLE(argv[i]);
    swap_addresses();
    return __real_main(argc, argv);
}
#endif
