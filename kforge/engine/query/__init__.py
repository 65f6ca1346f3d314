"""`kforge query`: questions about the graph of targets."""
