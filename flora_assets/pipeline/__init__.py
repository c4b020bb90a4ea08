"""Planning what is due, running one step on one batch, and estimating the cost. No Dagster."""
