"""Data quality checks: sentinel values, outliers, duplicate rows and duplicate columns."""
