"""Models: finding or making the plan for a call, and running it."""
