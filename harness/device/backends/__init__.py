"""Each way to reach a device that is no JAX platform, or that is not there."""
