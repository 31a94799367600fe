# For a reference that lies on the cluster, give its absolute path there, within `cluster_folders`.
reference: ../reads-data/reference.fa
shortest_read: 15
