"""Scores, benchmark protocols and the HTML report."""
