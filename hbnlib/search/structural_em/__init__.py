"""The E-step of structural EM: mixture detection and imputation by Gibbs sampling."""
