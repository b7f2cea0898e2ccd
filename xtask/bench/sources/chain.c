// Spins for a number of seconds under a chain of 26 calls. Built without frame pointers.
#include <stdlib.h>
#include <time.h>

enum { kSpins = 100000, kDecimal = 10 };

static volatile long total;

__attribute__((noinline)) static void link_0(void) {
  for (int i = 0; i < kSpins; i++) {
    total += i;
  }
}

// Frames differ in size, so that no two share an unwind rule. The read after the call keeps it
// from becoming a jump.
#define LINK(n, callee)                                  \
  __attribute__((noinline)) static void link_##n(void) { \
    volatile char frame[((n) * 73 % 200) + 8];           \
    frame[0] = 1;                                        \
    link_##callee();                                     \
    total += frame[0];                                   \
  }

LINK(1, 0)
LINK(2, 1)
LINK(3, 2)
LINK(4, 3)
LINK(5, 4)
LINK(6, 5)
LINK(7, 6)
LINK(8, 7)
LINK(9, 8)
LINK(10, 9)
LINK(11, 10)
LINK(12, 11)
LINK(13, 12)
LINK(14, 13)
LINK(15, 14)
LINK(16, 15)
LINK(17, 16)
LINK(18, 17)
LINK(19, 18)
LINK(20, 19)
LINK(21, 20)
LINK(22, 21)
LINK(23, 22)
LINK(24, 23)
LINK(25, 24)

int main(int argc, char** argv) {
  if (argc != 2) {
    return EXIT_FAILURE;
  }
  const time_t end = time(NULL) + strtol(argv[1], NULL, kDecimal);
  while (time(NULL) < end) {
    link_25();
  }
  return EXIT_SUCCESS;
}
