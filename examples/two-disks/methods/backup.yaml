# Names are passed to commands as arguments, so none ever becomes shell code.
state:
  room:
    a: "{{ input.a | default(10000000) }}"
    b: "{{ input.b | default(10000000) }}"

methods:
  - task: backup
    goal: "{folder}"
    ordered: true
    subtasks:
      - {title: Disks, command: [mkdir, -pv, disks/a, disks/b], idempotent: true}
      - {task: place-all, with: {entries: "{{ deps.sizes | lines }}"}}
      - id: listing
        title: On the disks
        command: find disks/a/ disks/b/ -mindepth 1 -maxdepth 1 | sort
        idempotent: true
      # This list is known only when `listing` has run.
      - id: checks
        for_each: deps.listing | lines
        title: "Check {{ item }}"
        idempotent: true
        command:
          - sh
          - -c
          - diff -rq --no-dereference -- "$1" "$2/${1##*/}" >&2 && echo identical
          - sh
          - "{{ item }}"
          - "{{ folder }}"

  # Recursion: place the first entry, and then the rest.
  - task: place-all
    when: entries
    subtasks:
      - task: place
        with:
          size: "{{ entries[0] | split('\t', 1) | first | int }}"
          name: "{{ entries[0] | split('\t./', 1) | last }}"
      - {task: place-all, with: {entries: "{{ entries[1:] }}"}}
  - task: place-all
    when: not entries
    subtasks: []

  # If a later entry fits nowhere, the search comes back here, gives the room back and tries the other disk.
  - task: place
    when: size <= state.room.a
    sets: {room.a: "{{ state.room.a - size }}"}
    subtasks: [{task: copy, with: {disk: a}}]
  - task: place
    when: size <= state.room.b
    sets: {room.b: "{{ state.room.b - size }}"}
    subtasks: [{task: copy, with: {disk: b}}]

  # rsync skips what is already there. If it is missing or fails, `next_method` moves on to cp.
  - task: copy
    subtasks:
      - title: "Copy {{ name }} with rsync"
        command: [rsync, -a, --, "{{ folder }}/{{ name }}", "disks/{{ disk }}/"]
        idempotent: true
  - task: copy
    subtasks:
      - title: "Copy {{ name }} with cp"
        command: [cp, -a, --, "{{ folder }}/{{ name }}", "disks/{{ disk }}/"]
        idempotent: true
