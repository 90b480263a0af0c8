"""Clouds as delimited text."""
