"""Searching settings with keras-tuner."""
