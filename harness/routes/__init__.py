"""Ways to reach a compiler or a framework with no accelerator at hand, and the choice among them."""
