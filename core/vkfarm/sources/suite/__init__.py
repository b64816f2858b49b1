"""From a suite (a manifest and its shaders) to plans. `preparation.prepare` is the way in."""
