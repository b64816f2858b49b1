"""What people write around the output that they paste: which device, which side, and which setting."""
