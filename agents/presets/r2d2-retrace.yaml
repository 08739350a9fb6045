# Badia et al. (2020), Agent57, table 1: "R2D2 (Retrace)".
extends: r2d2
target.returns: retrace
