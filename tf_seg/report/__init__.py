"""HTML pages that open offline: an evaluation's report, and the 3D view."""
