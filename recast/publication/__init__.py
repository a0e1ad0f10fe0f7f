"""A stored result or scan, in the formats that others reuse it in."""
