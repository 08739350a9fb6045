# Badia et al. (2020), Agent57, figure 4: NGU with the meta-controller and its discounts.
extends: ngu
arms: {discounts: agent57, chooser: bandit}
