"""Recordings of a real program's GPU work: their format, and how they become plans that can be compared."""

BLIND_SPOT = "A replay times the GPU's work alone: it cannot see a change in submission, queue choice or host overhead."
