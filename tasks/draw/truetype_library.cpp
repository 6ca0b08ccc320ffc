// stb's code, apart from ours so that it is compiled once.
#define STB_TRUETYPE_IMPLEMENTATION
#include <stb_truetype.h>
