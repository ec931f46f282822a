// What a C programmer would write for the loops in steps.py. gcc takes their functions from libmvec.
#include <math.h>

typedef const double *restrict in;
typedef double *restrict out;

void reaction(long n, in a, in b, in c, in d, out found) {
    for (long i = 0; i < n; i++) found[i] = a[i] * exp(-b[i] / c[i]) + log(d[i]) * tanh(a[i] - b[i]);
}

// gcc would join a sine and a cosine of one angle into a call that it cannot vectorise.
static inline double cosine(double x) { return sin(x + M_PI_2); }

void distance(long n, in a, in b, in c, in d, out found) {
    for (long i = 0; i < n; i++) {
        double north = sin((c[i] - a[i]) / 2), east = sin((d[i] - b[i]) / 2);
        found[i] = 2 * asin(sqrt(north * north + cos(a[i]) * cos(c[i]) * east * east));
    }
}

void phase(long n, in a, in b, in c, in d, out found) {
    for (long i = 0; i < n; i++) {
        double real = a[i] * cosine(b[i]) + c[i], imag = a[i] * sin(b[i]) + d[i];
        found[i] = sqrt(real * real + imag * imag);
    }
}

void softmax(long n, in a, out found) {
    for (long row = 0; row < n; row += 512) {
        double largest = a[row], total = 0;
        for (long i = row; i < row + 512; i++) largest = fmax(largest, a[i]);
        for (long i = row; i < row + 512; i++) total += found[i] = exp(a[i] - largest);
        for (long i = row; i < row + 512; i++) found[i] /= total;
    }
}
