# Backs a folder up onto two disks, neither of which could hold it alone, and checks the copies.
# It needs no model: methods/backup.yaml finds a way to make everything fit before a byte is copied.
#
#   lattice -C examples/two-disks plan backup "$PWD/src"
#   lattice -C examples/two-disks fire backup "$PWD/src"
#   lattice -C examples/two-disks fire backup "$PWD/src" --input '{"a": 1000, "b": 1000}'   # no room
#
# The disks are disks/a and disks/b here; make those links to empty folders on real ones.
# The input is their room in bytes, by default 10 MB each.
workflows:
  - {id: backup, entry_point: sizes}

agents:
  - id: sizes
    description: Lists what the folder holds, as lines of size, tab and name, the largest first.
    idempotent: true
    command:
      - sh
      - -c
      - cd -- "$1" && find . -mindepth 1 -maxdepth 1 -exec du -sbl {} + | sort -rn
      - sh
      - "{{ goal }}"

  - id: packer
    role: coordinator
    depends_on: [sizes]
    htn_methods_file: methods/backup.yaml
    coordinator:
      max_parallel: 4
      # Each copy that falls back to its next method uses one revision.
      recovery: {next_method: true, max_revisions: 500}
