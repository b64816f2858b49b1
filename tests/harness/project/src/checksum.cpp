#include "checksum.h"

const int passes = 1;

unsigned long checksum(unsigned long count) {
    volatile unsigned long sum = 0;
    for (int pass = 0; pass < passes; pass++) {
        sum = 0;
        for (unsigned long number = 0; number < count; number++) sum = sum + number;
    }
    return sum;
}
