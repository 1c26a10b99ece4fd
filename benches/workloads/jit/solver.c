/* The right-hand side of a system of differential equations, as a JIT for those writes it: short loops
   over parts of one vector, 32-bit indices, sparse products from tables, and math.h for all else. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { CELLS = 48 };

#ifdef HOST
void rates(const int *layout, const double *weights, const double *state, double *work);

int main(int argc, char **argv) {
    static int layout[5 * CELLS];
    static double weights[3 * CELLS], state[2 * CELLS], work[5 * CELLS];
    for (int i = 0; i < CELLS; i++) {
        layout[2 * i] = 3 * i, layout[2 * i + 1] = 3 * i + 3;
        for (int j = 0; j < 3; j++)
            layout[2 * CELLS + 3 * i + j] = (i + j * 7) % CELLS, weights[3 * i + j] = j == 1 ? -2 : 1;
        state[i] = 0.5 + i / 128.0, state[CELLS + i] = i / 16.0 - 1;
    }
    for (int left = atoi(argv[1]); left; left--) rates(layout, weights, state, work);
    double sum = 0;
    for (int i = 0; i < 5 * CELLS; i++) sum += work[i];
    printf("%.9g\n", sum);
}
#else
#define EACH for (int i = 0; i < CELLS; i++)

void rates(const int *layout, const double *weights, const double *state, double *work) {
    double temperature = state[0];
    EACH work[i] = pow(fmax(fmin(state[i], 0.99), 1e-6), 0.5) * exp(-2 / temperature);
    EACH work[CELLS + i] = 0.25 / (1.5 + pow(state[CELLS + i], 2)) + fabs(state[CELLS + i]);
    EACH {
        double sum = 0;
        for (int j = layout[2 * i]; j < layout[2 * i + 1]; j++) sum += weights[j] * work[layout[2 * CELLS + j]];
        work[2 * CELLS + i] = sum;
    }
    EACH work[3 * CELLS + i] = sqrt(work[i] + work[CELLS + i]) - floor(work[2 * CELLS + i]);
    EACH work[4 * CELLS + i] = tanh(work[2 * CELLS + i]) * (1 - tanh(work[2 * CELLS + i]));
}
#endif
