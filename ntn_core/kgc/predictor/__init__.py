"""A user's link predictor: fitting, questions, probabilities, continuing and saving."""
