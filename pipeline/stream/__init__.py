"""From cameras, videos and pictures to a model, and from its outputs to results."""
