# Blocks world on a small table. The input has `piles` and `goal`, which list the blocks on each of
# the table's places from the bottom up, and `height`, the most that a pile may hold.
# scripts/compare-planner has the same methods for GTPyhop: change both together.
state:
  piles: "{{ input.piles }}"
  held: false
  place_of: {}

methods:
  - task: solve
    goal: solve
    ordered: true
    subtasks:
      - {task: survey, for_each: input.piles, with: {place: "{{ item }}"}}
      - {task: build, with: {places: "{{ input.goal | list }}"}}

  - task: survey
    subtasks:
      - {for_each: "input.piles[place]", sets: {"place_of.{{ item }}": "{{ place }}"}}

  - {task: build, when: not places, subtasks: []}
  - task: build
    when: places
    ordered: true
    subtasks:
      - {task: stack, with: {place: "{{ places[0] }}", level: 0}}
      - {task: build, with: {places: "{{ places[1:] }}"}}

  - {task: stack, when: "level == input.goal[place] | length", subtasks: []}
  - task: stack
    when: "level < input.goal[place] | length"
    ordered: true
    subtasks:
      - {task: settle, with: {block: "{{ input.goal[place][level] }}"}}
      - {task: stack, with: {level: "{{ level + 1 }}"}}

  - {task: settle, when: "state.piles[place][level] == block", subtasks: []}
  - task: settle
    when: "state.piles[place][level] != block"
    ordered: true
    subtasks:
      - {task: lower}
      - {task: uncover}
      # Uncovering may have parked a block here, which shows only now.
      - task: move
        when: "state.piles[place] | length == level"
        with: {source: "{{ state.place_of[block] }}", target: "{{ place }}"}

  - {task: lower, when: "state.piles[place] | length == level", subtasks: []}
  - task: lower
    when: "state.piles[place] | length > level"
    ordered: true
    subtasks:
      - {task: park, with: {source: "{{ place }}", options: "{{ input.piles | list }}"}}
      - {task: lower}

  - {task: uncover, when: "state.piles[state.place_of[block]][-1] == block", subtasks: []}
  - task: uncover
    when: "state.piles[state.place_of[block]][-1] != block"
    ordered: true
    subtasks:
      - task: park
        with: {source: "{{ state.place_of[block] }}", options: "{{ input.piles | list }}"}
      - {task: uncover}

  - task: park
    when: "options[0] != source and state.piles[options[0]] | length < input.height"
    subtasks:
      - {task: move, with: {block: "{{ state.piles[source][-1] }}", target: "{{ options[0] }}"}}
  - task: park
    when: "options | length > 1"
    subtasks:
      - {task: park, with: {options: "{{ options[1:] }}"}}

  - task: move
    ordered: true
    subtasks:
      - title: "take {{ block }} {{ source }}"
        command: "true"
        when: "not state.held and state.piles[source][-1] == block"
        sets: {held: "{{ block }}", "piles.{{ source }}": "{{ state.piles[source][:-1] }}"}
      - title: "put {{ block }} {{ target }}"
        command: "true"
        when: "state.held == block and state.piles[target] | length < input.height"
        sets:
          held: false
          "piles.{{ target }}": "{{ state.piles[target] + [block] }}"
          "place_of.{{ block }}": "{{ target }}"
