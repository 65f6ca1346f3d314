"""The tools that turn a library into bindings and wheels."""
