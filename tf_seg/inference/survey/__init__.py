"""Labelling files and folders."""
