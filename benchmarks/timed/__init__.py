"""What speed.py times. A group is a module whose `rows(inputs)` yields rows of the table."""
