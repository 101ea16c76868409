"""Arrays in, arrays out. Nothing here imports pyspark."""
