"""What a modeller and a reviewer read: profiles of the data, evaluations of a model, and their pages."""
