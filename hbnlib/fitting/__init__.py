"""Parameter estimation for a given graph, with EM for missing values and latent variables."""
