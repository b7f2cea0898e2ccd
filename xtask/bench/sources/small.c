// What the `build` workload compiles: little enough that each compiler lives for milliseconds.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECKSUM(n)                     \
  int checksum_##n(const char* text) {  \
    size_t sum = EXIT_SUCCESS;          \
    for (; *text; text++) {             \
      sum = (sum * (n)) + strlen(text); \
    }                                   \
    return printf("%zu", sum);          \
  }

CHECKSUM(1)
CHECKSUM(2)
CHECKSUM(3)
CHECKSUM(4)
CHECKSUM(5)
CHECKSUM(6)
