"""The schedules of matrix products and attention, with slots for the formulas round them."""
