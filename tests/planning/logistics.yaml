# Logistics with fuel. The input has `city` (of each place), `airport` (of each city that has one),
# `trucks`, `planes`, `at` (of each vehicle and package), `fuel` (trips left) and `goal`.
# scripts/compare-planner has the same methods for GTPyhop: change both together.
state:
  at: "{{ input.at }}"
  fuel: "{{ input.fuel }}"

methods:
  - task: solve
    goal: solve
    subtasks:
      - {task: deliver_all, with: {packages: "{{ input.goal | list }}"}}

  - {task: deliver_all, when: not packages, subtasks: []}
  - task: deliver_all
    when: packages
    ordered: true
    subtasks:
      - task: deliver
        with:
          package: "{{ packages[0] }}"
          home: "{{ input.city[state.at[packages[0]]] }}"
          to: "{{ input.goal[packages[0]] }}"
      - {task: deliver_all, with: {packages: "{{ packages[1:] }}"}}

  - task: deliver
    when: "home == input.city[to]"
    subtasks:
      - {task: carry, with: {verb: drive, fleet: "{{ input.trucks }}"}}
  - task: deliver
    when: "home != input.city[to] and input.airport[home] and input.airport[input.city[to]]"
    ordered: true
    subtasks:
      - task: carry
        with: {verb: drive, fleet: "{{ input.trucks }}", to: "{{ input.airport[home] }}"}
      - task: carry
        with: {verb: fly, fleet: "{{ input.planes }}", to: "{{ input.airport[input.city[to]] }}"}
      - {task: carry, with: {verb: drive, fleet: "{{ input.trucks }}"}}

  - {task: carry, when: "state.at[package] == to", subtasks: []}
  - task: carry
    when: >-
      state.at[package] != to and fleet
      and (verb == 'fly' or input.city[state.at[fleet[0]]] == input.city[to])
    ordered: true
    subtasks:
      - {task: reach, with: {vehicle: "{{ fleet[0] }}", to: "{{ state.at[package] }}"}}
      - title: "load {{ package }} {{ fleet[0] }}"
        command: "true"
        when: "state.at[package] == state.at[fleet[0]]"
        sets: {"at.{{ package }}": "{{ fleet[0] }}"}
      - {task: reach, with: {vehicle: "{{ fleet[0] }}"}}
      - title: "unload {{ package }} {{ fleet[0] }}"
        command: "true"
        when: "state.at[package] == fleet[0]"
        sets: {"at.{{ package }}": "{{ state.at[fleet[0]] }}"}
  - task: carry
    when: "state.at[package] != to and fleet | length > 1"
    subtasks:
      - {task: carry, with: {fleet: "{{ fleet[1:] }}"}}

  - {task: reach, when: "state.at[vehicle] == to", subtasks: []}
  - task: reach
    when: "state.at[vehicle] != to"
    subtasks:
      - title: "{{ verb }} {{ vehicle }} {{ state.at[vehicle] }} {{ to }}"
        command: "true"
        when: "state.fuel[vehicle] > 0"
        sets:
          "at.{{ vehicle }}": "{{ to }}"
          "fuel.{{ vehicle }}": "{{ state.fuel[vehicle] - 1 }}"
