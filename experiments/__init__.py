"""One script per study. Run them from the top of the checkout, as `python -m experiments.NAME`."""
