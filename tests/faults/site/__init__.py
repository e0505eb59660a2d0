"""Two datacenters and a ZooKeeper ensemble, each process on a machine of its own."""
