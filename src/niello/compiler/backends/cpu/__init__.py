"""The CPU's back end. `backend` is the place to start."""
