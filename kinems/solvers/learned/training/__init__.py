"""Training the networks on simulated observations."""
