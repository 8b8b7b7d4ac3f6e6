"""Time series: the time index, lags, the dynamic network and forecasts."""
