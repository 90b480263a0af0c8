"""Labelling: crop plans, voting, whole files, and export."""
