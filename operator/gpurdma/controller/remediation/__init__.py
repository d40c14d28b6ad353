"""What keeps jobs off broken hardware, beyond the labels: device taints and a Node condition."""
