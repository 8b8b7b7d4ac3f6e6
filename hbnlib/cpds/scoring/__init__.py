"""A compiled approximation of the CPDs' penalized likelihood, which the default learner maximizes."""
