"""What is known of each GPU, NIC and pair, and how a probe changes it."""
