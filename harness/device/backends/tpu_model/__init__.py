"""A model of a TPU: its lowering and its published arithmetic, on the CPU. It measures nothing."""
