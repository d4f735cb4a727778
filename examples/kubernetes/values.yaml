# The chart's values for three storage nodes, with one metad.
image:
  repository: registry.example.com/millrace
metad:
  nodes:
    - {name: store1, directory: /mnt/ssd/metad}
stored:
  nodes:
    - {name: store1, drives: [/mnt/nvme0, /mnt/nvme1]}
    - {name: store2, drives: [/mnt/nvme0, /mnt/nvme1]}
    - {name: store3, drives: [/mnt/nvme0, /mnt/nvme1]}
