"""Plans and kernels on disk."""
