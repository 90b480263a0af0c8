"""Labelling: crop plans, voting, whole files, and export."""

from typing import Literal

Voting = Literal["cover", "regular"]
