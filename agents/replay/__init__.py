"""Buffers, the frame store, samplers and augmentation."""
