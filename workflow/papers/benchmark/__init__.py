"""The figures and tables that any grid of runs gets, after Agarwal et al. (2021)."""
