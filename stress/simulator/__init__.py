"""The real engine in one process, where a seed decides the network, the clocks and every race."""
