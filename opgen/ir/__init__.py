"""What a kernel computes: typed values over axes, loaded from buffers and stored to them. Nothing here says how."""
