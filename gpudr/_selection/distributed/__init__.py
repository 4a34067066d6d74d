"""Selection on Dask arrays and frames.

One pass reduces the rows to a small weighted table with the same moments in every fold and class.
The engines fit their models to that table. A metric that the moments do not determine takes one
more pass for each step, which sends the models to the chunks.
"""
