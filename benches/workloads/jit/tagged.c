/* The host of tagged.clif: a stack machine's state, and all of each helper. */
#include <stdio.h>
#include <stdlib.h>

typedef unsigned __int128 Value;
enum { BOOLEAN = 1, INTEGER = 3, NOTHING = 7 };
enum { EQUAL = 1, ADD, SUBTRACT };

typedef struct { unsigned long capacity; Value *stack; unsigned long length; long *globals; Value *constants; } Thread;
typedef struct { char is_running; long position, frame; Thread *thread; } Machine;

static Value make(long tag, long payload) { return (Value)payload << 64 | tag; }
static long payload(Value value) { return value >> 64; }

static Value *local(Machine *machine, long index) {
    if (machine->frame + index >= machine->thread->length) abort();
    machine->position++;
    return &machine->thread->stack[machine->frame + index];
}

Value read_local(Machine *machine, long index) { return *local(machine, index); }

Value take_local(Machine *machine, long index) {
    Value *place = local(machine, index), value = *place;
    *(char *)place = NOTHING;
    return value;
}

Value constant(Machine *machine, long index) { return machine->thread->constants[index]; }

void push(Machine *machine, Value value) {
    Thread *thread = machine->thread;
    if (thread->length == thread->capacity)
        thread->stack = realloc(thread->stack, (thread->capacity += 2) * sizeof(Value));
    thread->stack[thread->length++] = value;
}

Value pop(Machine *machine) {
    if (!machine->thread->length) abort();
    return machine->thread->stack[--machine->thread->length];
}

char is_true(Machine *machine, Value value) { return (char)value != BOOLEAN || (char)payload(value); }

Value apply(Machine *machine, long global, long position, Value a, Value b) {
    long primitive = machine->thread->globals[global], result;
    machine->position = position;
    if ((char)a == INTEGER && (char)b == INTEGER) {
        if (primitive == EQUAL) return make(BOOLEAN, payload(a) == payload(b));
        if (primitive == ADD && !__builtin_add_overflow(payload(a), payload(b), &result)) return make(INTEGER, result);
        if (primitive == SUBTRACT && !__builtin_sub_overflow(payload(a), payload(b), &result)) return make(INTEGER, result);
    }
    machine->is_running = 0;
    return make(NOTHING, 0);
}

void run(Machine *machine);

int main(int argc, char **argv) {
    Thread thread = {0, 0, 0, (long[]){0, EQUAL, ADD, SUBTRACT}, (Value[]){make(INTEGER, 3)}};
    Machine machine = {1, 0, 0, &thread};
    long locals[] = {0, atol(argv[1]), 0};
    for (int i = 0; i < 3; i++) push(&machine, make(INTEGER, locals[i]));
    run(&machine);
    printf("%ld %ld\n", payload(pop(&machine)), machine.position);
}
