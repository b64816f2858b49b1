// Finds the stretches of a range that repeat themselves, of which only the start need be stored.
#include "repeats.h"

#include <algorithm>
#include <cstring>

namespace {

constexpr size_t SHORTEST_PERIOD = 1 << 16, LONGEST_PERIOD = 1 << 24, PROBE = 256, TRIES = 8;
// Where nothing repeats, the search goes on at ever wider intervals, and only for short periods.
constexpr size_t WIDEST_STRIDE = 1 << 23, SHORT_PERIOD = 1 << 20;
// A piece that ends before the range does must save this much.
constexpr size_t LEAST_SAVING = 1 << 18;
constexpr size_t MOST_PIECES = 64;

// Returns for how many bytes the two agree: all of them, or else a multiple of the probe.
size_t agreement(const char* first, const char* second, size_t size) {
    size_t done = 0;
    for (size_t block : {size_t{1} << 16, PROBE}) {
        while (done < size && memcmp(first + done, second + done, std::min(block, size - done)) == 0) done += block;
    }
    return std::min(done, size);
}

// Returns the repeating piece with which the bytes start, or an empty one.
Piece repeating_start(const char* bytes, size_t size, size_t longest) {
    const char *next = bytes + SHORTEST_PERIOD, *end = bytes + std::min(size / 2 + PROBE, longest);
    for (size_t tries = 0; tries < TRIES && next < end; tries++, next++) {
        next = static_cast<const char*>(memmem(next, end - next, bytes, PROBE));
        if (!next) break;
        size_t period = next - bytes, saved = agreement(bytes, next, size - period);
        if (period + saved == size || saved >= std::max(period, LEAST_SAVING)) return {period + saved, period};
    }
    return {};
}

}  // namespace

std::vector<Piece> pieces_of(const char* bytes, size_t size) {
    std::vector<Piece> pieces;
    size_t start = 0, at = 0;
    while (at < size && pieces.size() + 3 <= MOST_PIECES) {
        Piece found = repeating_start(bytes + at, size - at, at == start ? LONGEST_PERIOD : SHORT_PERIOD);
        if (!found.size) {
            at += std::clamp(at - start, SHORTEST_PERIOD, WIDEST_STRIDE);
            continue;
        }
        if (at > start) pieces.push_back({at - start, at - start});
        pieces.push_back(found);
        start = at += found.size;
    }
    if (start < size) pieces.push_back({size - start, size - start});
    return pieces;
}
