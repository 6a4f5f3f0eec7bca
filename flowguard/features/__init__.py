"""The flow table to the network's inputs."""
