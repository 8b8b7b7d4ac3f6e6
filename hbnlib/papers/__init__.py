"""The algorithms of Wang et al. (2007), Qi et al. (2018) and Heckerman."""
