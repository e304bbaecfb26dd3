"""The GPU's back end. `backend` is the place to start."""
