// The constant shape of an f16 matrix product, and the order of its tiles.

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint M = 128;
layout(constant_id = 2) const uint N = 128;
layout(constant_id = 3) const uint K = 128;
layout(constant_id = 4) const uint TILE_M = 64;
layout(constant_id = 5) const uint TILE_N = 64;
layout(constant_id = 6) const uint BAND = 8;  // rows of tiles that are walked together

// Returns the first row and column of this workgroup's tile. Going down a band before going across keeps what
// the running workgroups read small enough for the cache.
uvec2 tile_corner() {
    const uint down = (M + TILE_M - 1) / TILE_M, across = (N + TILE_N - 1) / TILE_N;
    const uint place = gl_WorkGroupID.y * across + gl_WorkGroupID.x;
    const uint top = place / (BAND * across) * BAND, within = place % (BAND * across);
    const uint height = down % BAND == 0 ? BAND : min(BAND, down - top);
    return uvec2((top + within % height) * TILE_M, within / height * TILE_N);
}
