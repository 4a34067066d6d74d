"""Input validation, `Dataset`, block iteration, and map/reduce on threads or Dask."""
