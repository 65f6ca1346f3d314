"""Targets and a configuration in; a graph of actions out."""
