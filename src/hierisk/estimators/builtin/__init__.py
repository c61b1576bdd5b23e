"""The built-in model: a forest, a kernel machine and networks, blended on held-out scores."""
