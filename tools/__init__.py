"""Scripts behind `make docs` and `make picture`. They are not installed."""
