#include <cstdio>

#include "checksum.h"

int main() {
    unsigned long found = checksum(100);
    std::printf("checksum(100) = %lu\n", found);
    return found == 4950 ? 0 : 1;
}
