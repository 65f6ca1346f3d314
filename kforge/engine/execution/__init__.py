"""A graph of actions in; outputs out. kforge decides what is stale, and Ninja schedules it."""
