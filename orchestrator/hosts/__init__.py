"""SSH and local shells, and the docker and process runtimes. The only home of paramiko and docker."""
