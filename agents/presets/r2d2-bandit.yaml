# Badia et al. (2020), Agent57, section 3.2 and table 1: "R2D2 (bandit)" adds the discounts and the
# bandit to R2D2 (Retrace). The arms differ only in their discount.
extends: r2d2-retrace
arms: {count: 32, discounts: agent57, chooser: bandit}
