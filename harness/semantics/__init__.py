"""What each jaxpr primitive means, and an interpreter that runs programs on those rules."""
