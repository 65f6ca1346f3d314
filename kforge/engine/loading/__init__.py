"""WORKSPACE, BUILD and .bzl files in; packages of targets out."""
