"""From values to a model's features and targets, by rules that are fitted on the training rows."""
