// Elementary functions, good to about 1e-6. Vulkan promises its own trigonometry only 11 bits, and its hyperbolic
// functions may overflow, so these use nothing but exp, log, sqrt and division.
// No kernel lets the driver fuse a product with a sum (see runtime/vulkan/prune.h), so those that matter say `fma`.
#ifndef COMMON_FUNCTIONS_GLSL
#define COMMON_FUNCTIONS_GLSL
#include "common/kernel.glsl"

const float PI = 3.14159265358979;
#define INFINITY uintBitsToFloat(0x7F800000u)
#define NOT_A_NUMBER uintBitsToFloat(0x7FC00000u)

// Tests on the bits, which no driver can optimise away.
bool is_nan(float x) { return (floatBitsToUint(x) << 1) > 0xFF000000u; }
bool is_finite(float x) { return (floatBitsToUint(x) << 1) < 0xFF000000u; }
bool has_sign(float x) { return floatBitsToInt(x) < 0; }
float with_sign_of(float x, float size) {
  return uintBitsToFloat((floatBitsToUint(size) & 0x7FFFFFFFu) | (floatBitsToUint(x) & 0x80000000u));
}

// One Newton step makes whole quotients exact, which matters when they are then rounded down.
float divide(float a, float b) {
  precise float rough = a / b;
  precise float refined = fma(fma(-rough, b, a), 1.0 / b, rough);
  return is_finite(refined) ? refined : rough;
}

// Long division, in which every subtraction is exact.
float fmod(float a, float b) {
  float rest = abs(a), divisor = abs(b);
  if (!is_finite(a) || is_nan(b) || divisor < 1.17549435e-38) return NOT_A_NUMBER;
  while (rest >= divisor) {
    uint scaled = (floatBitsToUint(rest) & 0x7F800000u) | (floatBitsToUint(divisor) & 0x007FFFFFu);
    rest -= uintBitsToFloat(scaled > floatBitsToUint(rest) ? scaled - 0x00800000u : scaled);
  }
  return with_sign_of(a, rest);
}

// Coefficients run from the constant term up.
float polynomial(float x, float a, float b, float c, float d) { return fma(x, fma(x, fma(x, d, c), b), a); }
float polynomial(float x, float a, float b, float c, float d, float e) { return fma(x, polynomial(x, b, c, d, e), a); }

float expm1(float x) {
  float series = fma(x * x, polynomial(x, 1.0 / 2, 1.0 / 6, 1.0 / 24, 1.0 / 120, fma(x, 1.0 / 5040, 1.0 / 720)), x);
  return abs(x) < 0.4 ? series : exp(x) - 1.0;
}

// Twice the inverse hyperbolic tangent of a small number.
float log_of_ratio(float s) {
  float z = s * s;
  return 2.0 * s * polynomial(z, 1.0, 1.0 / 3, 1.0 / 5, 1.0 / 7, fma(z, 1.0 / 11, 1.0 / 9));
}

float log1p(float x) { return x > -0.4 && x < 0.7 ? log_of_ratio(x / (2.0 + x)) : log(1.0 + x); }

float power(float a, float b) {
  bool whole = b == trunc(b);
  if (whole && abs(b) < 32.0) {
    float result = 1.0, factor = a;
    UNROLL for (int bit = 1; bit < 32; bit *= 2, factor *= factor) {
      if ((int(abs(b)) & bit) != 0) result *= factor;
    }
    return b < 0.0 ? 1.0 / result : result;
  }
  if (a == 1.0) return 1.0;
  float size = exp2(b * log2(abs(a)));
  if (a == 0.0 || !is_finite(a) || !is_finite(b)) size = (abs(a) > 1.0) == (b > 0.0) ? INFINITY : 0.0;
  if (a == -1.0) size = 1.0;
  if (is_nan(a) || is_nan(b) || (a < 0.0 && !whole && is_finite(a))) return NOT_A_NUMBER;
  return whole && fract(b * 0.5) == 0.5 ? with_sign_of(a, size) : size;
}

// The sine of x plus some quarter turns.
float turned_sine(float x, int quarters) {
  float turns = roundEven(x * (2.0 / PI));
  // Half of pi, in parts short enough for their products with `turns` to be exact.
  precise float r = x - turns * 1.5703125 - turns * 4.837512969970703125e-4 - turns * 7.549789954891882e-8;
  float t = clamp(r, -1.0, 1.0), z = t * t;
  float sine = fma(t * z, polynomial(z, -1.0 / 6, 1.0 / 120, -1.0 / 5040, 1.0 / 362880), t);
  float cosine = polynomial(z, 1.0, -1.0 / 2, 1.0 / 24, -1.0 / 720, 1.0 / 40320);
  int quadrant = int(mod(turns, 4.0)) + quarters;
  float result = (quadrant & 1) == 0 ? sine : cosine;
  return !is_finite(x) ? NOT_A_NUMBER : (quadrant & 2) == 0 ? result : -result;
}

float atan2(float y, float x) {
  float small = min(abs(x), abs(y)), large = max(abs(x), abs(y));
  float t = large == 0.0 ? 0.0 : small == large ? 1.0 : small / large;
  float base = t > 0.41421356 ? PI / 4 : 0.0;
  if (base > 0.0) t = (t - 1.0) / (t + 1.0);
  float series = 0.0;
  UNROLL for (int n = 15; n > 0; n -= 2) series = fma(-t * t, series, 1.0 / float(n));
  float angle = base + t * series;
  if (abs(y) > abs(x)) angle = PI / 2 - angle;
  return is_nan(x) || is_nan(y) ? NOT_A_NUMBER : with_sign_of(y, has_sign(x) ? PI - angle : angle);
}

float other_side(float x) { return sqrt((1.0 - x) * (1.0 + x)); }

float safe_cosh(float x) {
  precise float root = exp(0.5 * abs(x));
  precise float half_exp = 0.5 * root * root;
  return half_exp + 0.25 / half_exp;
}

float safe_sinh(float x) {
  float e = expm1(abs(x));
  return with_sign_of(x, abs(x) > 20.0 ? safe_cosh(x) : 0.5 * (e + e / (e + 1.0)));
}

float safe_tanh(float x) {
  float e = expm1(-2.0 * abs(x));
  return with_sign_of(x, e / (e + 2.0));
}

float safe_asinh(float x) {
  float size = abs(x);
  return with_sign_of(x, size > 1e9 ? log(size) + log(2.0) : log1p(size + x * x / (1.0 + sqrt(1.0 + x * x))));
}

float safe_acosh(float x) {
  if (x < 1.0) return NOT_A_NUMBER;
  return x > 1e9 ? log(x) + log(2.0) : log1p(x - 1.0 + sqrt((x - 1.0) * (x + 1.0)));
}

float safe_atanh(float x) {
  return abs(x) > 1.0 ? NOT_A_NUMBER : with_sign_of(x, 0.5 * log1p(2.0 * abs(x) / (1.0 - abs(x))));
}

// For x >= 0, within 1.5e-7: formula 7.1.26 of Abramowitz and Stegun.
float erfc_of_positive(float x) {
  float t = 1.0 / fma(0.3275911, x, 1.0);
  float series = polynomial(t, 0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429);
  return t * series * exp(-x * x);
}

// For x >= 0, with a small relative error far into the tail, where a continued fraction takes over.
float erfc_with_tail(float x) {
  float fraction = x;
  UNROLL for (int n = 40; n > 0; --n) fraction = x + 0.5 * float(n) / fraction;
  return x > 1.25 ? exp(-x * x) / (sqrt(PI) * fraction) : erfc_of_positive(x);
}

float erf(float x) {
  float z = x * x;
  float series = x * polynomial(z, 1.0, -1.0 / 3, 1.0 / 10, -1.0 / 42, fma(z, -1.0 / 1320, 1.0 / 216));
  return z < 0.3 ? series * (2.0 / sqrt(PI)) : with_sign_of(x, 1.0 - erfc_of_positive(abs(x)));
}

// Winitzki's estimate, then Newton's method.
float erfinv(float y) {
  float size = abs(y);
  if (size >= 1.0) return size == 1.0 ? with_sign_of(y, INFINITY) : NOT_A_NUMBER;
  float logarithm = log((1.0 - size) * (1.0 + size)), middle = 2.0 / (PI * 0.147) + 0.5 * logarithm;
  float x = size < 0.3 ? size * sqrt(PI) / 2 : sqrt(sqrt(middle * middle - logarithm / 0.147) - middle);
  for (int i = 0; i < 3; ++i) {
    x -= (size < 0.5 ? erf(x) - size : (1.0 - size) - erfc_with_tail(x)) * exp(x * x) * (sqrt(PI) / 2);
  }
  return with_sign_of(y, x);
}

float sigmoid(float x) { return 1.0 / (1.0 + exp(-x)); }

// The logarithm of the normal distribution's tail is nearly a parabola, so a minimax fit gives the tail within 2e-7.
// That takes half the instructions of erfc, which after a shallow product cost more than the product.
float gelu(float x) {
  float t = min(abs(x), 15.0);
  float upper = polynomial(t, -0.0530621799, 0.00785775098, -0.000703915877, 2.60601595e-05);
  float tail = exp2(polynomial(t, -1.0, -1.15112359, -0.459027349, upper));
  return x * (x > 0.0 ? 1.0 - tail : tail);
}

#endif
