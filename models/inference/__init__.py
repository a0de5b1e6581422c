"""How pixels reach a network, in training and after it. Needs only the base install."""
