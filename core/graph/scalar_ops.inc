// SCALAR_OP(name, code, operand count). Both C++ and GLSL include this list.

// Leaves.
SCALAR_OP(Input, 0, 0)
SCALAR_OP(Constant, 1, 0)

// Conversions. ToInt truncates and saturates, and NaN gives 0.
SCALAR_OP(ToFloat, 2, 1)
SCALAR_OP(ToInt, 3, 1)

// One operand, float or integer.
SCALAR_OP(Abs, 4, 1)
SCALAR_OP(Negate, 5, 1)
SCALAR_OP(Sign, 6, 1)
SCALAR_OP(Square, 7, 1)
SCALAR_OP(Relu, 8, 1)

// One float operand.
SCALAR_OP(Floor, 9, 1)
SCALAR_OP(Ceil, 10, 1)
SCALAR_OP(Round, 11, 1)  // Halves away from zero.
SCALAR_OP(RoundEven, 12, 1)
SCALAR_OP(Sqrt, 13, 1)
SCALAR_OP(Rsqrt, 14, 1)
SCALAR_OP(Reciprocal, 15, 1)
SCALAR_OP(Exp, 16, 1)
SCALAR_OP(Expm1, 17, 1)
SCALAR_OP(Log, 18, 1)
SCALAR_OP(Log1p, 19, 1)
SCALAR_OP(Sin, 20, 1)
SCALAR_OP(Cos, 21, 1)
SCALAR_OP(Tan, 22, 1)
SCALAR_OP(Asin, 23, 1)
SCALAR_OP(Acos, 24, 1)
SCALAR_OP(Atan, 25, 1)
SCALAR_OP(Sinh, 26, 1)
SCALAR_OP(Cosh, 27, 1)
SCALAR_OP(Tanh, 28, 1)
SCALAR_OP(Asinh, 29, 1)
SCALAR_OP(Acosh, 30, 1)
SCALAR_OP(Atanh, 31, 1)
SCALAR_OP(Erf, 32, 1)
SCALAR_OP(Erfc, 33, 1)
SCALAR_OP(Erfinv, 34, 1)
SCALAR_OP(Sigmoid, 35, 1)
SCALAR_OP(Softplus, 36, 1)
SCALAR_OP(Silu, 37, 1)
SCALAR_OP(HardSwish, 38, 1)
SCALAR_OP(Gelu, 39, 1)  // With erf.
SCALAR_OP(GeluTanh, 40, 1)

// Two operands of one kind, float or integer. Integers wrap, and division by zero gives 0.
SCALAR_OP(Add, 41, 2)
SCALAR_OP(Subtract, 42, 2)
SCALAR_OP(Multiply, 43, 2)
SCALAR_OP(Divide, 44, 2)  // Integers truncate.
SCALAR_OP(FloorDivide, 45, 2)
SCALAR_OP(Remainder, 46, 2)  // Has the dividend's sign.
SCALAR_OP(Modulo, 47, 2)  // Has the divisor's sign.
SCALAR_OP(Power, 48, 2)
SCALAR_OP(Minimum, 49, 2)
SCALAR_OP(Maximum, 50, 2)

// Two float operands.
SCALAR_OP(Atan2, 51, 2)
SCALAR_OP(LeakyRelu, 52, 2)  // a if it is positive, else a * b.

// Comparisons, which give the integer 0 or 1.
SCALAR_OP(Equal, 53, 2)
SCALAR_OP(NotEqual, 54, 2)
SCALAR_OP(Less, 55, 2)
SCALAR_OP(LessEqual, 56, 2)

// Two integer operands.
SCALAR_OP(BitAnd, 57, 2)
SCALAR_OP(BitOr, 58, 2)
SCALAR_OP(BitXor, 59, 2)
SCALAR_OP(ShiftLeft, 60, 2)  // By b modulo 32.
SCALAR_OP(ShiftRight, 61, 2)  // Keeps the sign.

// Three operands.
// The integer nearest to the float a, in the range from b to c, which lies within 2^22. Halves go to even, and NaN to b.
SCALAR_OP(Quantise, 62, 3)
SCALAR_OP(Select, 63, 3)  // b where the integer a is not 0, else c.
