#pragma once

// The sum of the numbers below `count`, one addition at a time.
unsigned long checksum(unsigned long count);
