"""Layers, torsos, the recurrent core, heads, and the networks made of them."""
