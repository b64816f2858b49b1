// Which workgroup of a tiled product takes which steps of which tile (stream-K).
//
// The first WHOLE tiles get a workgroup each. The rest would leave cores idle, so their steps are laid end to end,
// PITCH to a tile, and each further workgroup takes SPAN of them.

layout(constant_id = 10) const uint WHOLE = 1;
layout(constant_id = 11) const uint SPAN = 1;
layout(constant_id = 12) const uint PITCH = 1;  // at least STEPS; a multiple of SPAN keeps a workgroup to one tile

const uint TILE_K = STEP * SLICES, STEPS = (K + TILE_K - 1) / TILE_K;
const bool WHOLE_K = K % TILE_K == 0;
const uint SHARED_TILES = BATCH * TILES_M * TILES_N - WHOLE;
