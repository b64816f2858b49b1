#pragma once

#include <cstddef>
#include <vector>

// A stretch of `size` bytes that repeats its first `stored`.
struct Piece {
    size_t size = 0, stored = 0;
};

// Divides the bytes into pieces, which follow one another.
std::vector<Piece> pieces_of(const char* bytes, size_t size);
