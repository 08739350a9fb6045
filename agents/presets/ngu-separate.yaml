# Badia et al. (2020), Agent57, figure 4: NGU with extrinsic and intrinsic networks.
extends: ngu
network.separate: true
