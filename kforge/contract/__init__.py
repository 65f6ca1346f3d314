"""What an op promises: signatures, dtypes and expressions, and entry points that enforce them."""
