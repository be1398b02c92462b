/* Fit a diode's parameters in C, with the gradient of a solver that Lamina has compiled.
 *
 *   lamina compile newton_gradient.py:with_slopes --arg 'f64[2]' --arg 'f64[n]' -o libdiode.a
 *   cc newton_gradient.c libdiode.a -lm -pthread
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "diode.h"

enum { POINTS = 40, STEPS = 8 };

static double voltages[POINTS], measured[POINTS], predicted[POINTS], slopes[POINTS][2];

static void solve(const double log_parameters[2], double *log_currents) {
  int code = diode(POINTS, log_parameters, voltages, log_currents, &slopes[0][0]);
  if (code != DIODE_SUCCESS) {
    fprintf(stderr, "%s\n", diode_error_message(code));
    exit(1);
  }
}

/* One Gauss-Newton step, by the normal equations. Returns the error before it. */
static double improve(double log_parameters[2]) {
  double aa = 0, ab = 0, bb = 0, a_miss = 0, b_miss = 0, error = 0;
  solve(log_parameters, predicted);
  for (int i = 0; i < POINTS; i++) {
    double a = slopes[i][0], b = slopes[i][1], miss = predicted[i] - measured[i];
    aa += a * a, ab += a * b, bb += b * b;
    a_miss += a * miss, b_miss += b * miss, error += miss * miss;
  }
  log_parameters[0] -= (bb * a_miss - ab * b_miss) / (aa * bb - ab * ab);
  log_parameters[1] -= (aa * b_miss - ab * a_miss) / (aa * bb - ab * ab);
  return sqrt(error);
}

int main(void) {
  double truth[2] = {log(2e-9), log(12.0)}, fitted[2] = {log(1e-6), log(1.0)}, error = NAN;
  for (int i = 0; i < POINTS; i++) voltages[i] = 0.2 + 1.3 * i / (POINTS - 1);
  solve(truth, measured);
  for (int step = 0; step < STEPS; step++) {
    error = improve(fitted);
    printf("step %d: error %.1e\n", step, error);
  }
  printf("fitted: saturation %.4e A, resistance %.3f ohm\n", exp(fitted[0]), exp(fitted[1]));
  return error < 1e-6 ? 0 : 1;
}
