"""The HTML page that each run and scan leaves in its output folder."""
