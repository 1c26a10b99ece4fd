#include <setjmp.h>
__asm__(".text\n.globl enter, enter_masked\nenter: jmp _setjmp@PLT\nenter_masked: jmp __sigsetjmp@PLT");
void leave(jmp_buf buffer) { _longjmp(buffer, 2); }
